/* Timers and clocks. */
#pragma once

#include "daemon/lua/vm/script.h"

/* The functions of the `isoport` module. The first three go through the zone's hooks. */
int timer_once(lua_State *L);
int timer_periodic(lua_State *L);
int timer_sleep(lua_State *L);
int timer_now(lua_State *L);
int timer_time(lua_State *L);

/* What the root zone does for the first two. */
int timer_start_once(lua_State *L);
int timer_start_periodic(lua_State *L);

/* Milliseconds at `index`, as nanoseconds. Less than none is none. */
uint64_t timer_expect_delay(lua_State *L, int index, const char *function);

/* A step, for a result whose tag is not an event. */
enum step timer_fire(struct script_state *script, struct request *request);
