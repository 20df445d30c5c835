/* Lua objects for message values that Lua has no type for: ports, capabilities, uint64 and ext. */
#pragma once

#include "daemon/lua/vm/object.h"

struct port_value {
    struct interned interned;
    struct own_port *own; /* NULL unless this isolate owns the port, and the port is open */
};

extern const struct object_class port_class; /* defined with its methods in daemon/lua/api/messaging.c */
extern const struct object_class capability_class; /* its objects are a struct interned */

/* Equal ids give the same Lua value while anything refers to it, so an own_port keeps a reference. */
struct port_value *scalars_push_port(lua_State *L, uint64_t id);
void scalars_push_capability(lua_State *L, uint64_t capability);

/* Pushes an ordinary Lua integer if the value is at most INT64_MAX, and otherwise a uint64 object. */
void scalars_push_uint(lua_State *L, uint64_t value);
void scalars_push_ext(lua_State *L, int8_t type, const void *data, size_t size);

/* iso.uint64 and iso.ext. */
int scalars_construct_uint(lua_State *L);
int scalars_construct_ext(lua_State *L);
