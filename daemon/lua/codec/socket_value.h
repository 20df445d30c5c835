/* A socket as a Lua value, and its operations. */
#pragma once

#include "daemon/isolate/socket.h"
#include "daemon/lua/vm/object.h"

/* Interned by its handle's address, unless it was opened here. */
struct socket_value {
    struct interned interned;
    struct socket_handle *handle; /* NULL once it is collected */
    bool closes_when_collected;   /* it has ended or failed, so it closes if the script forgets it */
    bool is_partial;              /* its last line had no end */
};

/* NULL for any other object, and for NULL. */
struct socket_value *socket_value_of(const struct object *object);

bool socket_value_is_open(const struct socket_value *value);

/* Pushes a value that has no handle yet. It takes over the reference of the one that it is given. */
struct socket_value *socket_value_new(lua_State *L, enum socket_kind kind);

/* Pushes the socket that a message has brought. */
void socket_value_receive(lua_State *L, struct attachment *attachment);

/* Charges the isolate for what its sockets have come to hold. */
void socket_value_charge(lua_State *L);

/* Carries out the operation on the socket at index 1, suspending the event as long as that takes, and returns
 * its results. What `operation` points to must be on the stack. */
int socket_value_perform(lua_State *L, const char *function, struct socket_operation operation,
                         int64_t timeout_ms);
