/* Lua text: finding it, reading it from a file, and compiling it. */
#pragma once

#include "daemon/actor/broker.h"

#include <lua.h>

enum { SOURCE_SIZE_LIMIT = 8 << 20 };

int source_refuse_size(const char *path, struct fault *fault);

/* The path rule. Each of `paths`, which ends with NULL, is tried in the folder of `script`, and then in each
 * folder of script_path. With links followed, the first that exists must be under one of those folders.
 * Fills `resolved`, of PATH_MAX bytes. */
int source_find(struct broker *broker, const char *script, const char *const *paths, char *resolved,
                struct fault *fault);

/* Appends a regular file. It never opens anything else, since that could block. */
int source_read(const char *path, struct buffer *out, struct fault *fault);

struct source_text {
    const char *at;
    size_t size;
    const char *(*more)(lua_State *L, size_t *size); /* optional: the next part, or none at the end */
    uint64_t deadline; /* optional: the text ends early once clock_of_thread has reached this */
};

/* As lua_load, for text only, and a kill can cut it short. It never raises. */
int source_compile(lua_State *L, struct source_text text, const char *chunk_name);

/* The same for a file's text, which may start with a byte order mark and a #! line. Pushes the function, or
 * nothing. */
int source_compile_file(lua_State *L, const struct buffer *text, const char *path, uint64_t deadline,
                        struct fault *fault);

/* Reads and compiles a file, outside any isolate. It is a launcher's `check`. */
int source_check(const char *path, uint64_t deadline, struct fault *fault);

/* Appends the bytecode of the Lua function on top, with its file's name and its lines. */
void source_dump(lua_State *L, struct buffer *out);
