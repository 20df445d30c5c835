#include "daemon/lua/codec/bytes.h"

#include "daemon/isolate/memory.h"
#include "daemon/lua/vm/errors.h"
#include "daemon/lua/vm/script.h"

#include <stdlib.h>

/* Below this size, copying costs less than a finaliser and an atomic reference count. */
enum { MIN_BLOB_SIZE = 4096 };

/* However small the heap, this many blobs of the newest one's size may accumulate before a collection. */
enum { UNCOLLECTED_BLOBS = 4 };

/* A slice keeps all of its blob in memory, so it must be at least one part in this many. */
enum { MOST_SLICES = 4 };

struct small_bytes {
    struct object object;
    size_t size;
    uint8_t data[];
};

/* Interned by the blob's address, so an isolate is charged once however often the blob arrives. Its user
 * value is the gc_guard that owns the blob. This object cannot have the finaliser itself, because a script
 * can still reach a finalised object through the keys of a weak table. */
struct large_bytes {
    struct interned interned;
    const struct blob *blob;
};

static const struct object_class small_class, large_class;

/* What a gc_guard owns. */
struct blob_hold {
    struct blob *blob; /* NULL only while the hold is being set up */
    size_t size, part; /* as for isolate_memory_share */
};

static void release_hold(lua_State *L, void *resource) {
    struct blob_hold *hold = resource;
    isolate_memory_refund_shared(script_isolate(L), hold->size, hold->part);
    if (hold->blob)
        blob_release(hold->blob);
    free(hold);
}

bool bytes_of(const struct object *object, struct bytes_view *bytes) {
    if (object && object->class == &small_class) {
        const struct small_bytes *small = (const void *)object;
        *bytes = (struct bytes_view){small->data, small->size, NULL};
        return true;
    }
    if (object && object->class == &large_class) {
        const struct blob *blob = ((const struct large_bytes *)object)->blob;
        *bytes = (struct bytes_view){blob->bytes, blob->size, blob};
        return true;
    }
    return false;
}

/* Lua's collector cannot see a blob's size, and would leave dead blobs until the memory limit. So this
 * collects whenever the isolate's memory has doubled, which keeps the cost per blob independent of size. */
static void pace_collector(lua_State *L, size_t size) {
    static const char after_collection_key;
    const struct isolate *isolate = script_isolate(L);
    lua_rawgetp(L, LUA_REGISTRYINDEX, &after_collection_key);
    uint64_t after_collection = (uint64_t)lua_tointeger(L, -1);
    lua_pop(L, 1);
    if (relaxed_load(&isolate->memory) <= 2 * after_collection + UNCOLLECTED_BLOBS * (uint64_t)size)
        return;
    lua_gc(L, LUA_GCCOLLECT);
    lua_pushinteger(L, (lua_Integer)relaxed_load(&isolate->memory));
    lua_rawsetp(L, LUA_REGISTRYINDEX, &after_collection_key);
}

static _Noreturn void raise_no_memory(lua_State *L, size_t size) {
    error_raise(L, ISO_E_LIMIT, "out of memory for %zu bytes", size);
}

/* Charges `size` bytes, and pushes a guard for a hold that has no blob yet. `shared` is the blob that others
 * hold already, or NULL. */
static struct blob_hold *push_hold(lua_State *L, size_t size, const struct blob *shared) {
    struct gc_guard *guard = gc_guard_push(L, release_hold);
    pace_collector(L, size);
    script_charge(L, size);
    struct blob_hold *hold = guard->resource = malloc(sizeof *hold);
    if (!hold) {
        isolate_memory_refund(script_isolate(L), size);
        raise_no_memory(L, size);
    }
    *hold = (struct blob_hold){.size = size, .part = shared ? size / blob_count_sharers(shared) : size};
    isolate_memory_share(script_isolate(L), size, hold->part);
    return hold;
}

static struct large_bytes *push_large(lua_State *L, const struct blob *blob) {
    return object_intern(L, &large_class, (uintptr_t)blob, sizeof(struct large_bytes), 1);
}

void bytes_push_blob(lua_State *L, struct blob *blob) {
    struct large_bytes *large = push_large(L, blob);
    if (large->blob)
        return;
    struct blob_hold *hold = push_hold(L, blob->size, blob);
    large->blob = hold->blob = blob_retain(blob);
    lua_setiuservalue(L, -2, 1);
}

/* Replaces the hold's guard, on top of the stack, with an iso.bytes that owns it. */
static void wrap_hold(lua_State *L, const struct blob_hold *hold) {
    if (!hold->blob)
        raise_no_memory(L, hold->size);
    push_large(L, hold->blob)->blob = hold->blob;
    lua_insert(L, -2);
    lua_setiuservalue(L, -2, 1);
}

static void push_new_blob(lua_State *L, const void *data, size_t size) {
    struct blob_hold *hold = push_hold(L, size, NULL);
    if ((hold->blob = blob_new(&script_actor(L)->broker->account, size)))
        memcpy(hold->blob->bytes, data, size);
    wrap_hold(L, hold);
}

/* The shared payload of the isolate's latest message, if these bytes are in it and may be a slice of it. */
static struct blob *find_payload_to_slice(lua_State *L, const uint8_t *data, size_t size) {
    const struct message *latest = list_last(&script_actor(L)->in_progress, struct message, mail.link);
    struct blob *payload = latest && latest->has_shared_payload ? message_shared_payload(latest) : NULL;
    return payload && !payload->referenced_size && size >= payload->size / MOST_SLICES &&
                   (uintptr_t)data - (uintptr_t)payload->bytes < payload->size
               ? payload
               : NULL;
}

void bytes_push_received(lua_State *L, const uint8_t *data, size_t size) {
    struct blob *payload = size >= MIN_BLOB_SIZE ? find_payload_to_slice(L, data, size) : NULL;
    if (!payload) {
        bytes_push(L, data, size);
        return;
    }
    struct blob_hold *hold = push_hold(L, size, payload);
    hold->blob = blob_slice(payload, data, size);
    wrap_hold(L, hold);
}

void bytes_push(lua_State *L, const void *data, size_t size) {
    if (size >= MIN_BLOB_SIZE) {
        push_new_blob(L, data, size);
        return;
    }
    struct small_bytes *small = object_new(L, &small_class, sizeof *small + size, 0);
    small->size = size;
    memcpy(small->data, data, size);
}

struct bytes_view bytes_expect_text(lua_State *L, int index, const char *function, const char *argument) {
    struct bytes_view bytes = {0};
    if (lua_type(L, index) == LUA_TSTRING)
        bytes.data = (const uint8_t *)lua_tolstring(L, index, &bytes.size);
    else if (!bytes_of(object_at(L, index), &bytes))
        error_expected(L, index, function, argument, "a string or bytes");
    return bytes;
}

int bytes_construct(lua_State *L) {
    struct bytes_view text = bytes_expect_text(L, 1, "iso.bytes", "argument 1");
    lua_settop(L, 1);
    if (!object_at(L, 1))
        bytes_push(L, text.data, text.size);
    return 1;
}

static struct bytes_view expect_self(lua_State *L, const char *function) {
    struct bytes_view bytes;
    if (!bytes_of(object_at(L, 1), &bytes))
        error_expected(L, 1, function, "self (call it with a colon)", "bytes");
    return bytes;
}

static int bytes_length(lua_State *L) {
    lua_pushinteger(L, (lua_Integer)expect_self(L, "#").size);
    return 1;
}

static int bytes_tostring(lua_State *L) {
    struct bytes_view bytes = expect_self(L, "tostring");
    lua_pushlstring(L, (const char *)bytes.data, bytes.size);
    return 1;
}

static int bytes_equal(lua_State *L) {
    struct bytes_view left, right;
    lua_pushboolean(L, bytes_of(object_at(L, 1), &left) && bytes_of(object_at(L, 2), &right) &&
                           left.size == right.size && memcmp(left.data, right.data, left.size) == 0);
    return 1;
}

static int bytes_sub(lua_State *L) {
    struct bytes_view bytes = expect_self(L, "bytes:sub");
    lua_Integer size = (lua_Integer)bytes.size;
    lua_Integer first = expect_integer(L, 2, "bytes:sub", "argument 1 (first)");
    lua_Integer last = lua_isnoneornil(L, 3) ? -1 : expect_integer(L, 3, "bytes:sub", "argument 2 (last)");
    first = first > 0 ? first : first == 0 || first < -size ? 1 : size + first + 1;
    last = last > size ? size : last >= 0 ? last : size + last + 1;
    if (first > last)
        bytes_push(L, "", 0);
    else if (last - first + 1 == size)
        lua_settop(L, 1);
    else
        bytes_push(L, bytes.data + first - 1, (size_t)(last - first + 1));
    return 1;
}

static const luaL_Reg methods[] = {{"sub", bytes_sub}, {0}};
static const luaL_Reg metamethods[] = {
    {"__len", bytes_length}, {"__tostring", bytes_tostring}, {"__eq", bytes_equal}, {0}};

static const struct object_class small_class = {
    .noun = "bytes", .metamethods = metamethods, .methods = methods};
static const struct object_class large_class = {
    .noun = "bytes", .metamethods = metamethods, .methods = methods};
