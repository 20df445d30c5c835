/* Lua values as messages, and back (docs/lua-values.md).
 * Everything here can raise, if only for memory: call it under protection. Nothing here yields or runs a
 * script's code. A state that has held values must end in lua_close, which releases its blobs. */
#pragma once

#include "daemon/actor/value.h"
#include "daemon/lua/vm/errors.h"
#include "daemon/lua/vm/object.h"

/* Encodes the value at `index`; none counts as nil. Raises `invalid` or `too_large`, in a sentence that
 * starts with `what`, such as "iso.send: the message". The bytes are in the thread's scratch buffer: they
 * are good until the next call into Lua code, yield or encoding, while the Lua value stays on the stack. */
struct value codec_encode(lua_State *L, int index, const char *what);

/* The same for `count` values from `first` on, as one array: arguments or results. */
struct value codec_encode_list(lua_State *L, int first, int count, const char *what);

/* The same as plain msgpack: bytes are copied in, whatever their size. */
struct value codec_encode_flat(lua_State *L, int index, const char *what);

/* Pushes the value, and retains the blobs that it keeps. A whole value of null is nil. */
void codec_decode(lua_State *L, struct value value);

/* Pushes each element of an array, null as nil, and returns how many. */
int codec_decode_list(lua_State *L, struct value value);

/* For a format that embeds values. The first appends the object, adding to `shared_size` (NULL for plain
 * msgpack), or returns false if it cannot be sent. The second pushes the reader's next value, null as
 * iso.null. */
bool codec_write_object(struct buffer *out, const struct object *object, size_t *shared_size);
void codec_decode_next(lua_State *L, struct reader *reader);
