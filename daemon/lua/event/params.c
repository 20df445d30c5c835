#include "daemon/lua/event/params.h"

#include "daemon/actor/interface_check.h"
#include "daemon/lua/vm/table_kind.h"

static bool is_empty(lua_State *L, int table) {
    lua_pushnil(L);
    if (!lua_next(L, table))
        return true;
    lua_pop(L, 2);
    return false;
}

/* The stack ends with a param's name, and an empty table. */
static void set_declared_kind(lua_State *L, const struct interface *interface,
                              struct identifier method_name) {
    const struct interface_method *method;
    if (interface_find_method(interface, method_name, method_name, &method, &(struct fault){0}))
        return;
    struct identifier name;
    name.text = lua_tolstring(L, -2, &name.size);
    for (const struct interface_param *param = method->params; param < method->params + method->param_count;
         param++) {
        if (param->type == TYPE_ANY || !identifiers_equal(param->name, name))
            continue;
        table_kind_set(L, -1, param->type == TYPE_ARRAY ? TABLE_RECEIVED_ARRAY : TABLE_UNMARKED);
    }
}

void params_normalize(lua_State *L, const struct interface *interface, const struct message *message) {
    int params = lua_gettop(L);
    if (!lua_istable(L, params) || lua_getmetatable(L, params)) { /* it is nil, or an empty array */
        lua_settop(L, params - 1);
        lua_newtable(L);
        return;
    }
    for (lua_pushnil(L); lua_next(L, params); lua_pop(L, 1)) {
        int type = lua_type(L, -1);
        if (type == LUA_TLIGHTUSERDATA) {
            lua_pushvalue(L, -2);
            lua_pushnil(L);
            lua_rawset(L, params);
        } else if (type == LUA_TTABLE && interface && is_empty(L, params + 2)) {
            set_declared_kind(L, interface, message_method(message));
        }
    }
}
