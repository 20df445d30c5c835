/* A socket as a Lua value, and its operations. */
#pragma once

#include "daemon/isolate/socket.h"
#include "daemon/lua/vm/object.h"
#include "daemon/lua/vm/script.h"

/* Interned by its handle's address, unless it was opened here. */
struct socket_value {
    struct interned interned;
    struct socket_handle *handle; /* NULL once it is collected */
    bool closes_when_collected;   /* it has ended or failed, so it closes if the script forgets it */
    bool is_partial;              /* its last line had no end */
};

/* One class for each enum socket_kind. They are defined with their methods in daemon/lua/io/net.c. */
extern const struct object_class socket_classes[SOCKET_DATAGRAM + 1];

static inline const struct socket_driver *driver_of(lua_State *L) {
    return socket_driver_of(script_isolate(L));
}

/* NULL for any other object, and for NULL. */
struct socket_value *socket_value_of(const struct object *object);

struct socket_info socket_value_describe(const struct socket_value *value);

/* Pushes a value that has no handle yet. It takes over the reference of the one that it is given. */
struct socket_value *socket_value_new(lua_State *L, enum socket_kind kind);

/* Pushes the socket that a message has brought. */
void socket_value_receive(lua_State *L, struct attachment *attachment);

/* Charges the isolate for what its sockets have come to hold. */
void socket_value_charge(lua_State *L);
