/* The module "isoport.store". */
#include "daemon/store/store.h"

#include "daemon/lua/api/functions.h"
#include "daemon/lua/codec/arguments.h"
#include "daemon/lua/codec/codec.h"
#include "daemon/lua/event/event.h"
#include "daemon/lua/vm/table_kind.h"
#include "daemon/queue/intake.h"
#include "daemon/store/held.h"

static struct store *expect_store(lua_State *L, const char *function) {
    struct store *store = script_isolate(L)->store;
    if (!store)
        error_raise(L, ISO_E_DENIED,
                    "%s: this isolate lacks the grant store; give it --grant store=NAME, or \"grants\": "
                    "{\"store\": \"NAME\"} in the configuration. A child does not inherit it",
                    function);
    return store;
}

static struct store_key expect_key(lua_State *L, const char *function, const char *argument) {
    struct store_key key;
    key.bytes = expect_string(L, 1, function, argument, &key.size);
    return key;
}

static int decode_value(lua_State *L, struct value value) {
    codec_decode(L, value);
    return 1;
}

static int get(lua_State *L) {
    struct store *store = expect_store(L, "store.get");
    const struct record *record = store_get(store, expect_key(L, "store.get", "argument 1 (key)"));
    if (record)
        return codec_decode_or_raise(L, decode_value, record_value(record), "store.get", "a value");
    lua_pushnil(L);
    return 1;
}

static int set(lua_State *L) {
    struct store *store = expect_store(L, "store.set");
    struct store_key key = expect_key(L, "store.set", "argument 1 (key)");
    if (key.size > STORE_KEY_LIMIT)
        error_raise(L, ISO_E_INVALID, "store.set: argument 1 (key) has %zu bytes, and %d is the most",
                    key.size, STORE_KEY_LIMIT);
    struct value value = codec_encode_flat(L, 2, "store.set: the value");
    struct fault fault;
    if (check_durable_value(value, &fault) || store_set(store, key, value, &fault))
        raise_fault(L, "store.set", &fault);
    return 0;
}

static bool has_prefix(const struct record *record, struct store_key prefix) {
    return record->key_size >= prefix.size && memcmp(record->bytes, prefix.bytes, prefix.size) == 0;
}

static int keys(lua_State *L) {
    struct store *store = expect_store(L, "store.keys");
    struct store_key prefix = {"", 0};
    if (!lua_isnoneornil(L, 1))
        prefix = expect_key(L, "store.keys", "argument 1 (prefix)");
    lua_newtable(L);
    table_kind_set(L, -1, TABLE_RECEIVED_ARRAY);
    lua_Integer count = 0;
    for (const struct record *record = store_seek(store, prefix, true); record && has_prefix(record, prefix);
         record = store_seek(store, record_key(record), false)) {
        script_checkpoint(L);
        lua_pushlstring(L, (const char *)record->bytes, record->key_size);
        lua_rawseti(L, -2, ++count);
    }
    return 1;
}

static int finish_sync(lua_State *L, CONTINUATION_ARGS) {
    struct request *request = event_result(L);
    if (!request->error)
        return 0;
    struct fault fault;
    request_explain(request, &fault);
    raise_fault(L, "store.sync", &fault);
}

static int wait_for_disk(lua_State *L) {
    struct store *store = expect_store(L, "store.sync");
    event_check_can_suspend(L, "store.sync");
    struct request *request;
    struct fault fault;
    if (store_sync(store, &request, &fault))
        raise_fault(L, "store.sync", &fault);
    return event_await(L, request, finish_sync);
}

int store_open_module(lua_State *L) {
    static const luaL_Reg functions[] = {
        {"get", get}, {"set", set}, {"keys", keys}, {"sync", wait_for_disk}, {NULL, NULL}};
    luaL_newlib(L, functions);
    return 1;
}
