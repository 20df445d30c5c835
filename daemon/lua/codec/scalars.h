/* The msgpack values that Lua has no type for, besides bin: an integer past INT64_MAX, and ext. */
#pragma once

#include <lua.h>
#include <stddef.h>
#include <stdint.h>

/* An ordinary integer where that can hold it. */
void scalars_push_uint(lua_State *L, uint64_t value);
void scalars_push_ext(lua_State *L, int8_t type, const void *data, size_t size);

/* iso.uint64 and iso.ext. */
int scalars_construct_uint(lua_State *L);
int scalars_construct_ext(lua_State *L);
