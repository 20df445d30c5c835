/* Error values: tables with `code` and `message`, which print and concatenate as "code: message", or
 * with a `name` as "code: name: message". A script can change their fields, and cannot reach their metatable.
 */
#pragma once

#include "proto/fault.h"

#include <lua.h>
#include <stdbool.h>

/* Replaces the message on top of the stack with an error value. Callers may add fields, such as `data`. */
void error_wrap(lua_State *L, int code);

/* Turns the table on top of the stack, which already has `code` and `message`, into an error value. */
void error_adopt(lua_State *L);

bool error_test(lua_State *L, int index);
bool error_has_code(lua_State *L, int index, int code); /* false unless it is an error value */

_Noreturn void error_raise(lua_State *L, int code, const char *format, ...)
    __attribute__((format(printf, 3, 4), cold));

/* Raises `invalid`: "iso.timer: argument 1 (ms) must be a number, not a string". `function` is "iso.timer",
 * `argument` is "argument 1 (ms)" or "option 'name'", and the value at `index` is what was given. */
_Noreturn void error_expected(lua_State *L, int index, const char *function, const char *argument,
                              const char *expected) __attribute__((cold));

/* Describes a value for an error: "a string", "nil", "a port", or "nothing" for a missing argument. */
const char *error_describe(lua_State *L, int index);

/* Each checks for exactly its type, with no coercion, and otherwise calls error_expected. */
const char *expect_string(lua_State *L, int index, const char *function, const char *argument, size_t *size);
lua_Number expect_number(lua_State *L, int index, const char *function, const char *argument);
lua_Integer expect_integer(lua_State *L, int index, const char *function, const char *argument);
bool expect_boolean(lua_State *L, int index, const char *function, const char *argument);
void expect_function(lua_State *L, int index, const char *function, const char *argument);
void expect_table(lua_State *L, int index, const char *function, const char *argument);
