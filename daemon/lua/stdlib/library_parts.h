/* The pieces that library.c puts together. Lua's own functions serve wherever they are safe. Ours stand in
 * where one would loop in C, out of a hook's reach, or reach outside the isolate, or give laziness away; they
 * take the same arguments and raise the same errors. */
#pragma once

#include <lauxlib.h>

/* All of a stock library's functions, ending in {NULL, NULL}. "metatable" has those of strings. */
const luaL_Reg *stock_functions(const char *library);

/* In the stock library on top of the stack, caps the functions that read any number of strings. */
void stock_cap_arguments(lua_State *L, const char *library);

int library_open_string(lua_State *L);
int library_open_table(lua_State *L);

/* Gives strings a metatable that opens `string` when a method is first called. */
void library_defer_string(lua_State *L);

int library_load(lua_State *L);
int library_sort(lua_State *L);

/* What a function does with a list. Anything but a table needs the metamethod for each. */
enum { LIST_READ = 1, LIST_WRITE = 2, LIST_LENGTH = 4, LIST_ALL = 7 };

/* Returns the list's length if that is among the `uses`. */
lua_Integer library_expect_list(lua_State *L, int argument, unsigned uses);
