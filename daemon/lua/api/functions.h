/* The functions of the `isoport` module that this folder defines. api.c gives them their Lua names. */
#pragma once

#include "daemon/delivery/send.h"
#include "daemon/dispatch/registration.h"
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

/* The words for errors, which differ between a function such as iso.send and a method such as port:send. */
struct error_wording {
    const char *function, *message, *last_argument;
};

/* Posts the message at index 2, with the options at 3. It can yield, so `return` it. */
int messaging_post(lua_State *L, const struct error_wording *wording, struct address to,
                   struct identifier method, bool may_wait);

/* Begins a call, or raises its refusal. If the send blocks, it sets the script's `has_blocked_send`. */
struct request *messaging_begin_call(lua_State *L, const char *function, const struct send *send);

/* Reads the option `concurrency` from the table at the absolute index, once the kind is known. */
void messaging_read_concurrency(lua_State *L, int options, const char *function,
                                struct registration *registration);

int serve_register(lua_State *L);
int serve_fail(lua_State *L);
int serve_method(lua_State *L);
int serve_caller(lua_State *L);

int method_calls_call(lua_State *L);
int method_calls_post(lua_State *L);
int method_calls_stream(lua_State *L);
int method_calls_proxy(lua_State *L);
int method_calls_describe(lua_State *L);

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
