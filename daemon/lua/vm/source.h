/* Finding, reading and compiling Lua source files. */
#pragma once

#include "daemon/actor/broker.h"

#include <lua.h>

enum { SOURCE_SIZE_LIMIT = 8 << 20 };

int source_refuse_size(const char *path, struct fault *fault);

/* Looks for each of `paths`, which ends with NULL, in the folder of `script` and then in each folder of
 * script_path. The first file found must be under one of those folders once symbolic links are followed. Its
 * path goes into `resolved`, which has PATH_MAX bytes. */
int source_find(struct broker *broker, const char *script, const char *const *paths, char *resolved,
                struct fault *fault);

/* Appends a regular file's content to `out`. It opens no other type of file, since that could block. */
int source_read(const char *path, struct buffer *out, struct fault *fault);

struct source_text {
    const char *at;
    size_t size;
    const char *(*more)(lua_State *L, size_t *size); /* optional: returns the next part, or NULL */
    uint64_t deadline; /* optional: the text is cut short once clock_of_thread reaches this */
};

/* Like lua_load, but it takes only text, and a kill can interrupt it. It never raises. */
int source_compile(lua_State *L, struct source_text text, const char *chunk_name);

/* Compiles a file's text, which may start with a byte order mark and a #! line. It pushes the function only
 * on success. `deadline` is 0, or as in struct source_text. */
int source_compile_file(lua_State *L, const struct buffer *text, const char *path, uint64_t deadline,
                        struct fault *fault);

/* The launcher's `check`: reads and compiles a file, outside any isolate. */
int source_check(const char *path, uint64_t deadline, struct fault *fault);

/* Appends the bytecode of the Lua function on top of the stack, with its debug information. */
void source_dump(lua_State *L, struct buffer *out);
