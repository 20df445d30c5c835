/* iso.retained and iso.clear_retained. Each suspends once for every page of the query. */
#include "daemon/lua/api/functions.h"
#include "daemon/lua/codec/arguments.h"
#include "daemon/lua/event/event.h"
#include "daemon/topic/retained_page.h"

enum { PATTERN_INDEX = 1, TOTAL_INDEX };

/* Asks for the page that follows `previous`, or for the first if that is zeroed. */
static int await_page(lua_State *L, const char *function, bool clears, const struct retained_page *previous,
                      lua_KFunction then) {
    struct retained_query query = {
        .after = previous->next, .after_size = previous->next_size, .clears = clears};
    query.pattern = expect_string(L, PATTERN_INDEX, function, "argument 1 (pattern)", &query.pattern_size);
    event_check_can_suspend(L, function);
    struct request *request;
    struct fault fault;
    if (retained_query_begin(script_actor(L), &query, &request, &fault))
        raise_fault(L, function, &fault);
    return event_await(L, request, then);
}

static struct retained_page page_or_raise(lua_State *L, const char *function) {
    const struct request *request = event_result(L);
    if (!request->error)
        return retained_page_of(request);
    struct fault fault;
    request_explain(request, &fault);
    raise_fault(L, function, &fault);
}

/* Reading */

/* The Lua registry's key for the list {values, times}, on its way into add_rows. */
static const char tables_key;

/* Takes the tables out of the registry and returns them, so that they are garbage if the rows do not fit. */
static int add_rows(lua_State *L) {
    enum { PAGE = 1, TABLES, VALUES, TIMES };
    struct retained_page *page = lua_touserdata(L, PAGE);
    lua_rawgetp(L, LUA_REGISTRYINDEX, &tables_key);
    lua_pushnil(L);
    lua_rawsetp(L, LUA_REGISTRYINDEX, &tables_key);
    lua_rawgeti(L, TABLES, 1);
    lua_rawgeti(L, TABLES, 2);
    for (struct retained_row row; retained_page_take_row(page, &row);) {
        script_checkpoint(L);
        lua_pushlstring(L, row.name, row.name_size);
        lua_pushvalue(L, -1);
        struct reader value = reader_of(row.value.data, row.value.size);
        codec_decode_next(L, &value);
        lua_rawset(L, VALUES);
        lua_pushinteger(L, (lua_Integer)row.published_ms);
        lua_rawset(L, TIMES);
    }
    lua_settop(L, TABLES);
    return 1;
}

static int continue_reading(lua_State *L, CONTINUATION_ARGS) {
    struct retained_page page = page_or_raise(L, "iso.retained");
    lua_rawsetp(L, LUA_REGISTRYINDEX, &tables_key);
    if (script_call_within_limit(L, add_rows, &page, codec_spare_memory(L)) < 0)
        error_raise(L, ISO_E_TOO_LARGE,
                    "iso.retained: the values of \"%s\" do not fit in the free memory of %s (limit "
                    "isolate_memory, %zu bytes); use a narrower pattern, or subscribe to get them one by one",
                    lua_tostring(L, PATTERN_INDEX), actor_title(script_actor(L)).text,
                    script_isolate(L)->memory_limit);
    if (page.next)
        return await_page(L, "iso.retained", false, &page, continue_reading);
    lua_rawgeti(L, TOTAL_INDEX, 1);
    lua_rawgeti(L, TOTAL_INDEX, 2);
    return 2;
}

int retained_read(lua_State *L) {
    expect_string(L, PATTERN_INDEX, "iso.retained", "argument 1 (pattern)", &(size_t){0});
    lua_settop(L, PATTERN_INDEX);
    lua_createtable(L, 2, 0);
    for (int position = 1; position <= 2; position++) {
        lua_newtable(L);
        lua_rawseti(L, TOTAL_INDEX, position);
    }
    return await_page(L, "iso.retained", false, &(struct retained_page){0}, continue_reading);
}

/* Clearing */

static int continue_clearing(lua_State *L, CONTINUATION_ARGS) {
    struct retained_page page = page_or_raise(L, "iso.clear_retained");
    lua_pushinteger(L, lua_tointeger(L, TOTAL_INDEX) + (lua_Integer)page.cleared);
    lua_replace(L, TOTAL_INDEX);
    return page.next ? await_page(L, "iso.clear_retained", true, &page, continue_clearing) : 1;
}

int retained_clear_matching(lua_State *L) {
    expect_string(L, PATTERN_INDEX, "iso.clear_retained", "argument 1 (pattern)", &(size_t){0});
    lua_settop(L, PATTERN_INDEX);
    lua_pushinteger(L, 0);
    return await_page(L, "iso.clear_retained", true, &(struct retained_page){0}, continue_clearing);
}
