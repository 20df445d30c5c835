#include "daemon/lua/event/print.h"

#include "daemon/isolate/console.h"
#include "daemon/lua/codec/arguments.h"
#include "daemon/lua/event/async.h"
#include "daemon/lua/event/event.h"

static int finish_line(lua_State *L, CONTINUATION_ARGS) {
    if (event_blocked_send(L)->error) {
        struct fault fault;
        blocked_send_explain(event_blocked_send(L), &fault);
        raise_fault(L, "print", &fault);
    }
    return 0;
}

int print_line(lua_State *L) {
    size_t size;
    const char *line = expect_string(L, 1, "parent:print", "argument 2 (line)", &size);
    struct blocked_send *blocked = NULL;
    struct fault fault;
    if (console_print(script_isolate(L), line, size, script_can_yield(L), &blocked, &fault))
        raise_fault(L, "print", &fault);
    return blocked ? event_await_blocked_send(L, finish_line) : 0;
}

int print_values(lua_State *L) {
    int count = lua_gettop(L);
    luaL_Buffer line;
    luaL_buffinit(L, &line);
    for (int index = 1; index <= count; index++) {
        if (index > 1)
            luaL_addchar(&line, '\t');
        luaL_tolstring(L, index, NULL);
        luaL_addvalue(&line);
    }
    luaL_pushresult(&line);
    lua_insert(L, 1);
    lua_settop(L, 1);
    return event_of(L)->is_in_zone ? async_forward(L, EMBEDDED_ZONES, "print") : print_line(L);
}
