/* A script's timers and clocks. */
#pragma once

#include "daemon/lua/vm/script.h"

/* The functions of the `isoport` module. The first three go through the zone's hooks. */
int timer_once(lua_State *L);
int timer_periodic(lua_State *L);
int timer_sleep(lua_State *L);
int timer_now(lua_State *L);
int timer_time(lua_State *L);

/* The root zone's hooks for iso.timer and iso.periodic, which start the real timer. */
int timer_start_once(lua_State *L);
int timer_start_periodic(lua_State *L);

/* Converts the milliseconds at `index` to nanoseconds. A negative delay counts as 0. */
uint64_t timer_expect_delay(lua_State *L, int index, const char *function);

/* Performs a step: runs the callback of the script's timer that is the request's tag. */
enum step timer_fire(struct script_state *script, struct request *request);
