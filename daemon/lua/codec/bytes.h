/* iso.bytes: msgpack's bin. Small ones live in the Lua heap. A large one is a blob, which isolates share, and
 * for which each holder is charged. */
#pragma once

#include "daemon/actor/value.h"
#include "daemon/lua/vm/object.h"

struct bytes_view {
    const uint8_t *data;
    size_t size;
    const struct blob *blob; /* or NULL */
};

/* False for any other object, and for NULL. */
bool bytes_of(const struct object *object, struct bytes_view *bytes);

void bytes_push(lua_State *L, const void *data, size_t size);
void bytes_push_blob(lua_State *L, struct blob *blob); /* retains it */

/* The text of a string or of bytes; otherwise raises as error_expected does. */
struct bytes_view bytes_expect_text(lua_State *L, int index, const char *function, const char *argument);

int bytes_construct(lua_State *L);
