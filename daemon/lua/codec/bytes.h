/* iso.bytes, which is msgpack's bin type. A small value lives in the Lua heap. A large value is a blob, which
 * isolates share without copying. Each isolate that holds a blob is charged for all of it. */
#pragma once

#include "daemon/actor/value.h"
#include "daemon/lua/vm/object.h"

struct bytes_view {
    const uint8_t *data;
    size_t size;
    const struct blob *blob; /* or NULL */
};

/* Fills in `bytes`, or returns false if `object` is NULL or of another class. */
bool bytes_of(const struct object *object, struct bytes_view *bytes);

void bytes_push(lua_State *L, const void *data, size_t size);

/* Like bytes_push, for a bin in a value that is being decoded. It shares a large bin of a topic's post with
 * the other subscribers. */
void bytes_push_received(lua_State *L, const uint8_t *data, size_t size);

void bytes_push_blob(lua_State *L, struct blob *blob); /* retains the blob */

/* Returns the content of a string or of an iso.bytes. For any other value it calls error_expected. */
struct bytes_view bytes_expect_text(lua_State *L, int index, const char *function, const char *argument);

int bytes_construct(lua_State *L);
