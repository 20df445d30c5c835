#include "daemon/lua/event/saturation.h"

#include "daemon/lua/event/event.h"
#include "proto/units.h"

#include <inttypes.h>
#include <sys/param.h>

#define LOG_INTERVAL (10 * SECOND)

/* The gauge's collections of an unchanged heap take at most one part in so many of the time. */
enum { COLLECTION_TIME_PARTS = 10 };

static size_t heap_size(const struct script_state *script) {
    return relaxed_load(&script->isolate->memory);
}

/* The heap is near its limit above this size. It leaves a quarter of the limit free, or up to half if one
 * more handler like the last needs that. */
static size_t high_mark(const struct script_state *script) {
    size_t limit = script->isolate->memory_limit, growth = script->gauge.handler_growth;
    return limit - MIN(limit / 2, MAX(limit / 4, growth + growth / 4));
}

static void measure(struct script_state *script) {
    struct heap_gauge *gauge = &script->gauge;
    uint64_t began = clock_now();
    lua_gc(script->main, LUA_GCCOLLECT);
    gauge->live = heap_size(script);
    gauge->handlers = script->suspended_handlers;
    gauge->measure_after = began + (clock_now() - began) * COLLECTION_TIME_PARTS;
}

static size_t growth_since_start(const struct script_state *script) {
    return heap_size(script) - MIN(heap_size(script), script->gauge.at_handler_start);
}

/* A handler is large if it takes enough to lower the high mark. Garbage must not count as its size. */
void saturation_on_handler_suspend(struct script_state *script, struct script_event *event) {
    const struct request *call = event->message->call;
    if (call && call_is_stream(call) && !event->counts_as_stream) {
        event->counts_as_stream = true;
        script->suspended_streams++;
    }
    if (event->counts_as_suspended)
        return;
    event->counts_as_suspended = true;
    script->suspended_handlers++;
    event->is_large = growth_since_start(script) > script->isolate->memory_limit / 5;
    if (event->is_large)
        measure(script);
    script->gauge.handler_growth = growth_since_start(script);
}

void saturation_on_handler_end(struct script_state *script, const struct script_event *event) {
    script->suspended_handlers--;
    script->suspended_streams -= event->counts_as_stream;
    script->gauge.handler_growth = 0; /* its place is free for the next */
    /* If the next handler started beside this one's garbage, a collection would hide how much it takes. */
    if (event->is_large)
        measure(script);
}

/* Only a full collection tells garbage from live values. It is slow, so its last result stands until the heap
 * may have crossed the mark: upwards by growing, or downwards because handlers have ended or time has
 * passed. */
static bool is_near_limit(struct script_state *script) {
    const struct heap_gauge *gauge = &script->gauge;
    size_t mark = high_mark(script), heap = heap_size(script);
    if (heap <= mark)
        return false;
    bool is_stale = gauge->live <= mark
                        ? heap - gauge->live > (script->isolate->memory_limit - mark) / 4
                        : 4 * (uint64_t)script->suspended_handlers <= 3 * (uint64_t)gauge->handlers ||
                              clock_now() >= gauge->measure_after;
    if (is_stale)
        measure(script);
    return gauge->live > mark;
}

/* With no reply, timer or `receive` to come, only a new handler could resume the suspended ones. */
static bool needs_new_handler(const struct script_state *script) {
    return !script->isolate->actor.awaited && !script->receiving_events;
}

/* The suspended handlers may still be waiting for a later message, so the log says why none is taken. */
static void log_holding_back(struct script_state *script) {
    struct isolate *isolate = script->isolate;
    uint64_t now = clock_coarse();
    if (now < script->gauge.log_after)
        return;
    script->gauge.log_after = now + LOG_INTERVAL;
    log_rate_limited(
        &isolate->actor.broker->crowding_log,
        "%s is near its memory limit (%zu of %zu bytes) with %" PRIu32
        " handler%s suspended, and starts no new one until some end; if they wait for a later message, "
        "raise isolate_memory",
        actor_title(&isolate->actor).text, heap_size(script), isolate->memory_limit,
        script->suspended_handlers, plural(script->suspended_handlers));
}

void saturation_update_slow(struct script_state *script) {
    struct heap_gauge *gauge = &script->gauge;
    struct actor *actor = &script->isolate->actor;
    bool was_near_limit = gauge->is_near_limit;
    gauge->is_near_limit = script->suspended_handlers && !needs_new_handler(script) && is_near_limit(script);
    if (gauge->is_near_limit && !was_near_limit)
        log_holding_back(script);
    actor->is_saturated =
        gauge->is_near_limit || gauge->has_waiting_handler ||
        script->suspended_handlers - script->suspended_streams >= actor->broker->limits.events;
}

const char *saturation_limit_name(const struct script_state *script) {
    if (!script->isolate->actor.is_saturated)
        return NULL;
    return script->gauge.is_near_limit || script->gauge.has_waiting_handler ? "isolate_memory" : "events";
}

/* Waiting for room to decode. The isolate is saturated meanwhile, so no later message overtakes this one. */

#define POLL_INTERVAL (20 * MILLISECOND)

/* A userdata on the waiting handler's stack. */
struct room_wait {
    lua_KFunction then;
    uint64_t held_at_attempt; /* bytes_held_by_others when decoding last failed */
    uint32_t handlers;        /* count_other_handlers at the last poll */
    uint64_t deadline;        /* the end of a handler puts it off */
};

/* The size of the other handlers' messages, which is the best measure of the heap that they will free. */
static uint64_t bytes_held_by_others(lua_State *L) {
    uint64_t total = 0;
    list_for_each (message, &script_actor(L)->in_progress, struct message, mail.link)
        if (message != event_of(L)->message)
            total += (uint64_t)message->size + message->referenced_size;
    return total;
}

/* A few idle handlers, such as long polls, must not let an oversized message stall the isolate. */
bool saturation_may_find_room(lua_State *L) {
    const struct script_event *event = event_of(L);
    return !event->has_waited_for_room &&
           bytes_held_by_others(L) > ((uint64_t)event->message->size + event->message->referenced_size) / 8;
}

static uint32_t count_other_handlers(lua_State *L) {
    return script_of(L)->suspended_handlers - event_of(L)->counts_as_suspended;
}

static uint64_t next_deadline(lua_State *L) {
    return deadline_after(clock_now(), (int64_t)script_actor(L)->broker->limits.send_timeout);
}

static int poll_for_room(lua_State *L, CONTINUATION_ARGS) {
    struct script_state *script = script_of(L);
    struct room_wait *wait = lua_touserdata(L, -1);
    bool has_room = false;
    if (count_other_handlers(L) != wait->handlers) {
        wait->handlers = count_other_handlers(L);
        wait->deadline = next_deadline(L);
        has_room = bytes_held_by_others(L) <= wait->held_at_attempt / 2;
    }
    struct request *timer;
    struct fault fault;
    script->gauge.has_waiting_handler =
        !has_room && clock_now() < wait->deadline &&
        !request_timer(script_actor(L), clock_now() + POLL_INTERVAL, &timer, &fault);
    if (script->gauge.has_waiting_handler)
        return event_await(L, timer, poll_for_room);
    event_of(L)->has_waited_for_room = !has_room;
    lua_KFunction then = wait->then;
    lua_pop(L, 1);
    return then(L, LUA_OK, 0);
}

int saturation_wait_for_room(lua_State *L, lua_KFunction then) {
    struct room_wait *wait = lua_newuserdatauv(L, sizeof *wait, 0);
    *wait = (struct room_wait){then, bytes_held_by_others(L), count_other_handlers(L), next_deadline(L)};
    return poll_for_room(L, LUA_OK, 0);
}
