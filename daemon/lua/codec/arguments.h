/* Checks for the arguments of the `isoport` module's functions. They raise as those in vm/errors.h do. */
#pragma once

#include "daemon/delivery/send.h"
#include "daemon/lua/codec/codec.h"
#include "daemon/lua/codec/scalars.h"

/* Raises the fault as an error of `function`. If the isolate has ended, it unwinds instead. */
_Noreturn void raise_fault(lua_State *L, const char *function, const struct fault *fault);

uint64_t expect_port(lua_State *L, int index, const char *function, const char *argument);
uint64_t expect_capability(lua_State *L, int index, const char *function, const char *argument);

/* Accepts a port, a port id or a name. The result points into a name, which must stay on the stack. */
struct address expect_address(lua_State *L, int index, const char *function, const char *argument);

/* Returns milliseconds, rounded up. math.huge and -1 give TIMEOUT_FOREVER, and nil gives `absent`. */
int64_t expect_timeout(lua_State *L, int index, const char *function, const char *argument, int64_t absent);

/* Returns false for nil. Any other value must be a table with no keys but `keys`, which ends with NULL. */
bool expect_options(lua_State *L, int index, const char *function, const char *argument,
                    const char *const *keys);

/* Pushes a field of the table at the absolute index `options`, and returns false if that field is nil. */
bool push_option(lua_State *L, int options, const char *key);

/* Each leaves `*out` alone if the option is absent. */
void read_boolean_option(lua_State *L, int options, const char *function, const char *key, bool *out);
void read_port_option(lua_State *L, int options, const char *function, const char *key, uint64_t *out);
