/* A socket as a Lua value, which a message can carry. */
#pragma once

#include "daemon/isolate/socket.h"
#include "daemon/lua/vm/object.h"
#include "daemon/lua/vm/script.h"

/* A socket that was received is interned by its handle's address. One that this isolate opened is not. */
struct socket_value {
    struct interned interned;
    struct socket_handle *handle; /* NULL once it is collected */
    bool closes_when_collected;   /* it has reached its end or failed, so the script need not close it */
    bool is_partial;              /* the last line that was read had no newline */
};

/* One class for each enum socket_kind. They are defined with their methods in daemon/lua/io/net.c. */
extern const struct object_class socket_classes[SOCKET_DATAGRAM + 1];

static inline const struct socket_driver *driver_of(lua_State *L) {
    return socket_driver_of(script_isolate(L));
}

/* Returns NULL if `object` is NULL or is not a socket. */
struct socket_value *socket_value_of(const struct object *object);

struct socket_info socket_value_describe(const struct socket_value *value);

/* Pushes a value with no handle. The caller sets `handle`, and the value then owns that reference. */
struct socket_value *socket_value_new(lua_State *L, enum socket_kind kind);

/* Pushes the socket that arrived as a message's attachment. */
void socket_value_receive(lua_State *L, struct attachment *attachment);

/* Charges the isolate for any growth in its sockets' memory, as script_charge does. */
void socket_value_charge(lua_State *L);
