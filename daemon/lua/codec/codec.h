/* Converts between Lua values and msgpack messages (docs/lua-values.md). Every function can raise, if only
 * for memory. None yields or runs script code. Only lua_close releases the blobs that a state holds. */
#pragma once

#include "daemon/actor/value.h"
#include "daemon/lua/vm/errors.h"
#include "daemon/lua/vm/object.h"

/* Encodes the value at `index`; a missing argument counts as nil. Raises `invalid` or `too_large` with a
 * message that starts with `what`, such as "iso.send: the message". The result is in the thread's scratch
 * buffer. It is valid until the next call into Lua, yield or encoding, if the Lua value stays on the
 * stack. */
struct value codec_encode(lua_State *L, int index, const char *what);

/* Like codec_encode, but encodes `count` values from `first` on as one array. */
struct value codec_encode_list(lua_State *L, int first, int count, const char *what);

/* Like codec_encode, but gives plain msgpack: blobs are copied in, and sockets and descriptors are refused.
 */
struct value codec_encode_flat(lua_State *L, int index, const char *what);

/* Pushes the value, and retains the blobs in it. A null at the top level becomes nil. */
void codec_decode(lua_State *L, struct value value);

/* Like codec_decode, for a value that another actor chose. If the isolate's memory does not hold the value,
 * this pushes nothing and returns false, and codec_explain_too_large has the error. `what` is a noun with its
 * article, such as "a message". */
bool codec_try_decode(lua_State *L, struct value value);
void codec_explain_too_large(lua_State *L, struct value value, const char *what, struct fault *fault);

/* The bytes of the isolate's memory limit that a decoded value must leave free. */
size_t codec_spare_memory(lua_State *L);

/* Calls `decode`, which pushes any number of values, and returns that number. If the isolate's memory does
 * not hold them, this raises `too_large` in the name of `function`. `what` is as for codec_explain_too_large.
 */
typedef int codec_decoder(lua_State *L, struct value value);
int codec_decode_or_raise(lua_State *L, codec_decoder *decode, struct value value, const char *function,
                          const char *what);

/* Pushes each element of an array, with null as nil, and returns their number. */
int codec_decode_list(lua_State *L, struct value value);

/* For closures, which embed values. codec_write_object adds the size of any blob or socket to
 * `*referenced_size` (NULL for plain msgpack), and returns false if the object cannot be sent.
 * codec_decode_next pushes the reader's next value, with null as iso.null. */
bool codec_write_object(struct buffer *out, const struct object *object, size_t *referenced_size);
void codec_decode_next(lua_State *L, struct reader *reader);
