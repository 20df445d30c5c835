/* A packed closure is one msgpack array: the root function's node, then the names of the modules to require
 * first. A node is a scalar, or an array that starts with its kind. Tables and Lua functions are numbered
 * from 1, in the order in which they begin. */
#pragma once

#include "daemon/account/account.h"
#include "daemon/actor/value.h"

enum closure_node {
    NODE_FUNCTION,   /* its bytecode, then a node for each upvalue */
    NODE_SHARED,     /* for an upvalue that an earlier function has too: its number, and which upvalue */
    NODE_TABLE,      /* its kind, its metatable's node or nil, then key and value nodes */
    NODE_ERROR,      /* the same, for an error value */
    NODE_REPEAT,     /* the number of an earlier table or function */
    NODE_GLOBALS,    /* nothing */
    NODE_MODULE,     /* its name */
    NODE_FIELD,      /* a built-in module's name, and its field's */
    NODE_C_FUNCTION, /* its address, as bin */
    NODE_PLAIN_DATA, /* an object's bytes */
    NODE_MESSAGE,    /* any other object, or null, as a message has it */
};

struct closure {
    struct account *account;
    size_t size, shared_size;
    size_t modules_at; /* where their names begin; `size` if there are none */
    uint8_t data[];
};

static inline struct value closure_value(const struct closure *closure) {
    return (struct value){closure->data, closure->size, closure->shared_size};
}
