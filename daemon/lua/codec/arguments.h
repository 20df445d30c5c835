/* The kinds of argument that the `isoport` module takes, checked as in errors.h. */
#pragma once

#include "daemon/delivery/send.h"
#include "daemon/lua/codec/codec.h"
#include "daemon/lua/codec/scalars.h"

/* Raises a refusal of core's, in the name of `function`. */
_Noreturn void raise_fault(lua_State *L, const char *function, const struct fault *fault);

uint64_t expect_port(lua_State *L, int index, const char *function, const char *argument);
uint64_t expect_capability(lua_State *L, int index, const char *function, const char *argument);

/* A port, a port id or a name, which stays on the stack. */
struct address expect_address(lua_State *L, int index, const char *function, const char *argument);

/* Whole milliseconds, rounded up; TIMEOUT_FOREVER for math.huge or -1; `absent` for nil. */
int64_t expect_timeout(lua_State *L, int index, const char *function, const char *argument, int64_t absent);

/* False for nil. Otherwise it must be a table with no keys but `keys`, which ends with NULL. */
bool expect_options(lua_State *L, int index, const char *function, const char *argument,
                    const char *const *keys);

/* Pushes a field of the table at the absolute index `options`, and returns whether it is there. */
bool push_option(lua_State *L, int options, const char *key);

/* Each leaves `*out` alone if the option is absent. */
void read_boolean_option(lua_State *L, int options, const char *function, const char *key, bool *out);
void read_port_option(lua_State *L, int options, const char *function, const char *key, uint64_t *out);
