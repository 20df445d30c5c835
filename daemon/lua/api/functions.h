/* The functions of the `isoport` module that this folder defines. api.c gives them their Lua names. */
#pragma once

#include "daemon/lua/vm/script.h"

int messaging_send(lua_State *L);
int messaging_try_send(lua_State *L);
int messaging_publish(lua_State *L);
int messaging_call(lua_State *L);
int messaging_register(lua_State *L);
int messaging_try_register(lua_State *L);
int messaging_subscribe(lua_State *L);
int messaging_unregister(lua_State *L);
int messaging_lookup(lua_State *L);
int messaging_watch(lua_State *L);
int messaging_unwatch(lua_State *L);

int retained_read(lua_State *L);
int retained_clear_matching(lua_State *L);

int jobs_enqueue(lua_State *L);
int jobs_wait(lua_State *L);
int jobs_cancel(lua_State *L);
int jobs_current(lua_State *L);

int spawn_function(lua_State *L);
int spawn_file(lua_State *L);
int spawn_run(lua_State *L);
int spawn_exit(lua_State *L);

int service_call(lua_State *L);

int store_open_module(lua_State *L); /* opens the module "isoport.store" */

int values_array(lua_State *L);
int values_map(lua_State *L);
int values_type(lua_State *L);
int values_open_json(lua_State *L); /* opens the module "isoport.json", which is also iso.json */
