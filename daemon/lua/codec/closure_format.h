/* A packed closure is one msgpack array: the root function's node, then the names of the modules to require
 * first. A node is a scalar, or an array that starts with its kind. Tables and Lua functions are numbered
 * from 1, in the order in which they begin. */
#pragma once

#include "daemon/account/account.h"
#include "daemon/actor/value.h"

enum closure_node {
    NODE_FUNCTION,   /* followed by its bytecode, and a node for each upvalue */
    NODE_SHARED,     /* an upvalue shared with an earlier function: that function's number, and the index */
    NODE_TABLE,      /* its table_kind, its metatable's node or nil, then nodes for keys and values */
    NODE_ERROR,      /* as NODE_TABLE, for an error value */
    NODE_REPEAT,     /* the number of an earlier table or function */
    NODE_GLOBALS,    /* the table of globals; nothing follows */
    NODE_MODULE,     /* its name */
    NODE_FIELD,      /* the names of a built-in module and of its field */
    NODE_C_FUNCTION, /* its address, as bin */
    NODE_PLAIN_DATA, /* an object's bytes */
    NODE_MESSAGE,    /* any other object, or null, encoded as in a message */
};

struct closure {
    struct account *account;
    size_t size, referenced_size;
    size_t modules_at; /* the offset of the modules' names; `size` if there are none */
    uint8_t data[];
};

static inline struct value closure_value(const struct closure *closure) {
    return (struct value){closure->data, closure->size, closure->referenced_size};
}
