/* How an event waits for a socket. */
#include "daemon/lua/arguments.h"
#include "daemon/lua/event.h"
#include "daemon/lua/net_value.h"
#include "daemon/lua/scratch.h"

#include <inttypes.h>

/* An event that serves a connection may never end. A stop or a reload waits this long for one. */
#define GRACE SECOND

/* A peer that is always ready must leave the isolate's other events their turn. */
enum { LONGEST_STREAK = 64 };

/* On top of the stack. */
struct errand {
    struct socket_operation operation;
    const char *function;
    int64_t timeout_ms;
    uint64_t deadline;
};

static const struct socket_driver *driver_of(lua_State *L) {
    return socket_driver_of(state_isolate(L));
}

static _Noreturn void fail(lua_State *L, const struct errand *errand, const struct fault *fault) {
    struct socket_value *value = lua_touserdata(L, 1);
    value->is_spent |= value->handle->kind == SOCKET_STREAM;
    if (errand->operation.verb == SOCKET_CONNECT)
        driver_of(L)->close(value->handle);
    socket_value_charge(L);
    raise_refusal(L, errand->function, fault);
}

static _Noreturn void time_out(lua_State *L, struct errand *errand) {
    static const char *const missing[] = {[SOCKET_CONNECT] = "no connection was made",
                                          [SOCKET_ACCEPT] = "no connection came",
                                          [SOCKET_READ] = "the data did not come",
                                          [SOCKET_READ_LINE] = "no whole line came",
                                          [SOCKET_WRITE] = "the peer took none of the data",
                                          [SOCKET_RECEIVE] = "no datagram came",
                                          [SOCKET_SEND] = "there was no room for the datagram"};
    bool is_queued = driver_of(L)->cancel(&errand->operation);
    struct fault fault;
    fault_format(&fault, ISO_E_TIMEOUT, "%s within %" PRId64 " ms%s",
                 is_queued ? "the peer took only part of the data" : missing[errand->operation.verb],
                 errand->timeout_ms, is_queued ? "; the rest is queued" : "");
    fail(L, errand, &fault);
}

static int push_results(lua_State *L, enum socket_verb verb, const struct socket_outcome *outcome) {
    struct socket_value *value = lua_touserdata(L, 1);
    if (verb == SOCKET_ACCEPT) {
        ((struct socket_value *)lua_touserdata(L, -2))->handle = outcome->accepted;
        lua_pushvalue(L, -2);
    } else if (verb == SOCKET_CONNECT) {
        lua_pushvalue(L, 1);
    } else if (verb == SOCKET_WRITE || verb == SOCKET_SEND) {
        lua_pushboolean(L, true);
    } else if (outcome->is_end) {
        value->is_spent = true;
        lua_pushnil(L);
    } else {
        value->is_partial = outcome->is_unended_line;
        lua_pushlstring(L, (const char *)outcome->bytes->data, outcome->bytes->size);
    }
    if (verb == SOCKET_RECEIVE)
        lua_pushstring(L, outcome->sender.text);
    return verb == SOCKET_RECEIVE ? 2 : 1;
}

/* When the stop or the reload that is under way no longer waits for this event, or NEVER. */
static uint64_t end_of_grace(lua_State *L) {
    const struct isolate *isolate = state_isolate(L);
    struct event *event = event_of(L);
    if (!isolate->sockets || !isolate->sockets->is_winding_down ||
        relaxed_load(&isolate->phase) == PHASE_LAST_EVENT) {
        event->end_of_grace = 0;
        return NEVER;
    }
    if (!event->end_of_grace)
        event->end_of_grace = clock_now() + GRACE;
    return event->end_of_grace;
}

/* Past that time: lets it go ahead. True if it is a stop, which the event must not hold up again. */
static bool give_way(lua_State *L) {
    bool is_stop = relaxed_load(&state_isolate(L)->stop_is_ordered);
    event_release_message(script_of(L), event_of(L), is_stop);
    return is_stop;
}

static int suspend_for_good(lua_State *L) {
    return event_suspend(L, event_return_nothing);
}

/* They are all that is on the stack. */
static int give_results(lua_State *L, int status, lua_KContext context) {
    (void)status, (void)context;
    return lua_gettop(L);
}

static int finish(lua_State *L, int count) {
    struct request *turn = NULL;
    struct fault fault;
    socket_value_charge(L);
    if (++event_of(L)->socket_streak < LONGEST_STREAK)
        return count;
    event_of(L)->socket_streak = 0;
    if (clock_now() >= end_of_grace(L) && give_way(L))
        return suspend_for_good(L);
    if (request_timer(script_handler(L), 0, &turn, &fault))
        return count;
    lua_rotate(L, 1, count);
    lua_settop(L, count);
    return event_await(L, turn, give_results);
}

static uint64_t earlier(uint64_t one, uint64_t other) {
    return one < other ? one : other;
}

static int proceed(lua_State *L);

static int resume(lua_State *L, int status, lua_KContext context) {
    (void)status, (void)context;
    return proceed(L);
}

static int suspend(lua_State *L, struct errand *errand, uint64_t until) {
    struct request *request = NULL;
    struct fault fault;
    socket_value_charge(L); /* first: it can end the isolate, which frees only requests that have begun */
    if (request_new(script_handler(L), REQUEST_WORK, NULL, 0, &request, &fault)) {
        driver_of(L)->cancel(&errand->operation);
        fail(L, errand, &fault);
    }
    request_begin(request, until);
    driver_of(L)->wait(&errand->operation, request);
    event_of(L)->socket_streak = 0;
    return event_await(L, request, resume);
}

static int proceed(lua_State *L) {
    struct errand *errand = lua_touserdata(L, -1);
    struct socket_outcome outcome = {.bytes = scratch_take(SCRATCH_TEXT)};
    struct fault fault;
    int result = driver_of(L)->attempt(&errand->operation, &outcome, &fault);
    if (result < 0)
        fail(L, errand, &fault);
    if (result != SOCKET_WAITS)
        return finish(L, push_results(L, errand->operation.verb, &outcome));
    uint64_t grace = end_of_grace(L), now = clock_now();
    if (now >= errand->deadline)
        time_out(L, errand);
    if (now >= grace && give_way(L)) {
        driver_of(L)->cancel(&errand->operation);
        return suspend_for_good(L);
    }
    uint64_t until = earlier(errand->deadline, now < grace ? grace : NEVER);
    return suspend(L, errand, outcome.retry_at ? earlier(until, outcome.retry_at) : until);
}

int socket_value_perform(lua_State *L, const char *function, struct socket_operation operation,
                         int64_t timeout_ms) {
    event_expect_yield(L, function);
    operation.handle = ((struct socket_value *)lua_touserdata(L, 1))->handle;
    if (operation.verb == SOCKET_ACCEPT)
        socket_value_new(L, SOCKET_STREAM); /* first, so that nothing can raise once there is a connection */
    struct errand *errand = lua_newuserdatauv(L, sizeof *errand, 0);
    *errand = (struct errand){operation, function, timeout_ms,
                              timeout_ms < 0 ? NEVER : deadline_after(clock_now(), timeout_ms)};
    return proceed(L);
}
