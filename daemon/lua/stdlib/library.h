/* A script's globals and standard libraries, each of which is created on first use.
 *
 * Scripts get Lua's own (*stock*) functions wherever those are safe. We replace a function that could loop in
 * C, where no hook can stop it, that reaches outside the isolate, or that would show that globals are lazy. A
 * replacement takes the same arguments and raises the same errors. */
#pragma once

#include <lauxlib.h>

/* Sets up the globals of a new Lua state. It can raise. */
void library_open(lua_State *L);

/* Lists that end in {NULL, NULL}. A module's function pushes the module, and does not yield. */
extern const luaL_Reg library_modules[]; /* string, table, math, utf8 and os */
extern const luaL_Reg api_modules[];     /* "isoport" and others; defined in daemon/lua/api/api.c */
extern const luaL_Reg api_globals[];     /* replace stock globals; defined in daemon/lua/api/api.c */

/* Returns the entry for `name` in such a list, or NULL. */
const luaL_Reg *library_find(const luaL_Reg *rows, const char *name);

/* Returns a stock function, such as ("_G", "pcall"), which any Lua state may use. NULL if there is none. */
lua_CFunction stock_function(const char *library, const char *name);

/* Lists a stock library's functions. The library "metatable" has the metamethods of strings. */
const luaL_Reg *stock_functions(const char *library);

/* Wraps the variadic functions of the stock library on top of the stack, to limit their arguments' size. */
void stock_cap_arguments(lua_State *L, const char *library);

int library_open_string(lua_State *L);
int library_open_table(lua_State *L);
int library_load(lua_State *L);
int library_sort(lua_State *L);

/* Gives strings a metatable that opens `string` when a method is first called. */
void library_defer_string(lua_State *L);

/* Raises unless the argument is a table or has a metamethod for each use. LIST_LENGTH returns its length. */
enum { LIST_READ = 1, LIST_WRITE = 2, LIST_LENGTH = 4, LIST_ALL = 7 };
lua_Integer library_expect_list(lua_State *L, int argument, unsigned uses);
