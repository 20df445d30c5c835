/* Runs a socket operation, and suspends the event while the socket is not ready. */
#include "daemon/lua/codec/arguments.h"
#include "daemon/lua/event/event.h"
#include "daemon/lua/io/net.h"
#include "daemon/lua/vm/scratch.h"

#include <inttypes.h>

/* An event that serves a connection may never end, so a stop or a reload waits only this long for it. */
#define GRACE SECOND

/* After this many operations without a wait, the event suspends anyway, so that other events can run. */
enum { MAX_READY_OPERATIONS = 64 };

/* A userdata that stays on top of the Lua stack until the operation ends. */
struct pending_operation {
    struct socket_operation operation;
    const char *function;
    int64_t timeout_ms;
    uint64_t deadline;
};

static _Noreturn void fail(lua_State *L, const struct pending_operation *pending, const struct fault *fault) {
    struct socket_value *value = lua_touserdata(L, 1);
    value->closes_when_collected |= value->handle->kind == SOCKET_STREAM;
    if (pending->operation.verb == SOCKET_CONNECT)
        driver_of(L)->close(value->handle);
    socket_value_charge(L);
    raise_fault(L, pending->function, fault);
}

static _Noreturn void time_out(lua_State *L, struct pending_operation *pending) {
    static const char *const missing[] = {[SOCKET_CONNECT] = "no connection was made",
                                          [SOCKET_ACCEPT] = "no connection came",
                                          [SOCKET_READ] = "the data did not come",
                                          [SOCKET_READ_LINE] = "no whole line came",
                                          [SOCKET_WRITE] = "the peer took none of the data",
                                          [SOCKET_RECEIVE] = "no datagram came",
                                          [SOCKET_SEND] = "there was no room for the datagram"};
    bool is_queued = driver_of(L)->cancel(&pending->operation);
    struct fault fault;
    fault_format(&fault, ISO_E_TIMEOUT, "%s within %" PRId64 " ms%s",
                 is_queued ? "the peer took only part of the data" : missing[pending->operation.verb],
                 pending->timeout_ms, is_queued ? "; the rest is queued" : "");
    fail(L, pending, &fault);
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
        value->closes_when_collected = true;
        lua_pushnil(L);
    } else {
        value->is_partial = outcome->is_unended_line;
        lua_pushlstring(L, (const char *)outcome->bytes->data, outcome->bytes->size);
    }
    if (verb == SOCKET_RECEIVE)
        lua_pushstring(L, outcome->sender.text);
    return verb == SOCKET_RECEIVE ? 2 : 1;
}

static uint64_t earlier(uint64_t one, uint64_t other) {
    return one < other ? one : other;
}

/* Returns when the stop or reload in progress gives up waiting for this event, or NEVER if there is none. */
static uint64_t grace_deadline(lua_State *L) {
    const struct isolate *isolate = script_isolate(L);
    struct script_event *event = event_of(L);
    if (!isolate->sockets || !isolate->sockets->is_winding_down ||
        relaxed_load(&isolate->phase) == PHASE_STOP_HOOK) {
        event->grace_deadline = 0;
        return NEVER;
    }
    if (!event->grace_deadline)
        event->grace_deadline = clock_now() + GRACE;
    const struct broker *broker = isolate->actor.broker;
    return earlier(event->grace_deadline,
                   broker_is_stopping(broker) ? relaxed_load(&broker->stop.hooks_are_due) : NEVER);
}

/* Lets the stop or reload proceed without this event. Returns true for a stop, which abandons the event. */
static bool release_event(lua_State *L) {
    bool is_stop = relaxed_load(&script_isolate(L)->is_stopping);
    struct script_event *event = event_of(L);
    if (event->message && !event->has_name_copy)
        event_copy_name(L, event->message);
    event_release_message(script_of(L), event, is_stop);
    return is_stop;
}

static int suspend_forever(lua_State *L) {
    return event_suspend(L, continue_return_nothing);
}

static int finish(lua_State *L, int count) {
    struct request *timer = NULL;
    struct fault fault;
    socket_value_charge(L);
    if (++event_of(L)->ready_socket_operations < MAX_READY_OPERATIONS)
        return count;
    event_of(L)->ready_socket_operations = 0;
    if (clock_now() >= grace_deadline(L) && release_event(L))
        return suspend_forever(L);
    if (request_timer(script_actor(L), 0, &timer, &fault))
        return count;
    lua_rotate(L, 1, count);
    lua_settop(L, count);
    return event_await(L, timer, continue_return_all);
}

static int attempt(lua_State *L);

static int resume(lua_State *L, CONTINUATION_ARGS) {
    return attempt(L);
}

static int suspend(lua_State *L, struct pending_operation *pending, uint64_t until) {
    struct request *request = NULL;
    struct fault fault;
    socket_value_charge(L); /* first: it can end the isolate, which frees only begun requests */
    if (request_new(script_actor(L), REQUEST_WORK, NULL, 0, &request, &fault)) {
        driver_of(L)->cancel(&pending->operation);
        fail(L, pending, &fault);
    }
    request_begin(request, until);
    driver_of(L)->wait(&pending->operation, request);
    event_of(L)->ready_socket_operations = 0;
    return event_await(L, request, resume);
}

static int attempt(lua_State *L) {
    struct pending_operation *pending = lua_touserdata(L, -1);
    struct socket_outcome outcome = {.bytes = scratch_take(SCRATCH_TEXT)};
    struct fault fault;
    int result = driver_of(L)->attempt(&pending->operation, &outcome, &fault);
    if (result < 0)
        fail(L, pending, &fault);
    if (result != SOCKET_WAITS)
        return finish(L, push_results(L, pending->operation.verb, &outcome));
    uint64_t grace = grace_deadline(L), now = clock_now();
    if (now >= pending->deadline)
        time_out(L, pending);
    if (now >= grace && release_event(L)) {
        driver_of(L)->cancel(&pending->operation);
        return suspend_forever(L);
    }
    uint64_t until = earlier(pending->deadline, now < grace ? grace : NEVER);
    return suspend(L, pending, outcome.retry_at ? earlier(until, outcome.retry_at) : until);
}

int net_perform(lua_State *L, const char *function, struct socket_operation operation, int64_t timeout_ms) {
    event_check_can_suspend(L, function);
    operation.handle = ((struct socket_value *)lua_touserdata(L, 1))->handle;
    if (operation.verb == SOCKET_ACCEPT)
        socket_value_new(L, SOCKET_STREAM); /* first, so that nothing can raise after the accept */
    struct pending_operation *pending = lua_newuserdatauv(L, sizeof *pending, 0);
    *pending = (struct pending_operation){operation, function, timeout_ms,
                                          timeout_ms < 0 ? NEVER : deadline_after(clock_now(), timeout_ms)};
    return attempt(L);
}
