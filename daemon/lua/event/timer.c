#include "daemon/lua/event/timer.h"

#include "daemon/isolate/memory.h"
#include "daemon/lua/codec/arguments.h"
#include "daemon/lua/event/async.h"
#include "daemon/lua/event/event_call.h"

#include <math.h>

/* Its user value is the callback. While active, it is anchored in the Lua registry under its own address. */
struct script_timer {
    struct object object;
    struct request *request; /* NULL unless it is active */
    uint64_t start, period;
    lua_Integer tick;
    bool is_periodic;
};

static const struct object_class timer_class;

#define MAX_DELAY (UINT64_C(1) << 62) /* over a century, and still safe to add to the time */

uint64_t timer_expect_delay(lua_State *L, int index, const char *function) {
    lua_Number nanoseconds = expect_number(L, index, function, "argument 1 (ms)") * (lua_Number)MILLISECOND;
    if (isnan(nanoseconds))
        error_raise(L, ISO_E_INVALID, "%s: argument 1 (ms) must be a number, not NaN", function);
    if (nanoseconds >= (lua_Number)MAX_DELAY)
        return MAX_DELAY;
    return nanoseconds > 0 ? (uint64_t)nanoseconds : 0;
}

static void deactivate(lua_State *L, struct script_timer *timer) {
    timer->request = NULL;
    isolate_memory_refund(script_isolate(L), sizeof(struct request));
    lua_pushnil(L);
    lua_rawsetp(L, LUA_REGISTRYINDEX, timer);
}

static void arm(lua_State *L, struct script_timer *timer) {
    uint64_t time = timer->period ? timer->start + (uint64_t)(timer->tick + 1) * timer->period : 0;
    struct fault fault;
    if (request_timer(script_actor(L), time, &timer->request, &fault)) {
        deactivate(L, timer);
        raise_fault(L, timer->is_periodic ? "iso.periodic" : "iso.timer", &fault);
    }
    timer->request->tag = (uintptr_t)timer;
}

static uint64_t expect_arguments(lua_State *L, const char *function) {
    uint64_t delay = timer_expect_delay(L, 1, function);
    expect_function(L, 2, function, "argument 2 (fn)");
    lua_settop(L, 2);
    return delay;
}

static int start(lua_State *L, uint64_t delay, bool is_periodic) {
    event_call_bind(L, 2);
    struct script_timer *timer = object_new(L, &timer_class, sizeof *timer, 1);
    lua_pushvalue(L, 2);
    lua_setiuservalue(L, -2, 1);
    lua_pushvalue(L, -1);
    lua_rawsetp(L, LUA_REGISTRYINDEX, timer);
    script_charge(L, sizeof(struct request));
    timer->start = delay ? clock_now() : 0;
    timer->period = delay;
    timer->is_periodic = is_periodic;
    arm(L, timer);
    return 1;
}

int timer_start_once(lua_State *L) {
    return start(L, expect_arguments(L, "iso.timer"), false);
}

int timer_start_periodic(lua_State *L) {
    return start(L, expect_arguments(L, "iso.periodic"), true);
}

int timer_once(lua_State *L) {
    uint64_t delay = expect_arguments(L, "iso.timer");
    return event_of(L)->is_in_zone ? async_forward(L, EMBEDDED_ZONES, "timer") : start(L, delay, false);
}

int timer_periodic(lua_State *L) {
    uint64_t delay = expect_arguments(L, "iso.periodic");
    return event_of(L)->is_in_zone ? async_forward(L, EMBEDDED_ZONES, "periodic") : start(L, delay, true);
}

/* A periodic timer is armed before its callback runs, since that may fail or suspend. With a period of 0 it
 * then expires at once, so it is armed again here, to come after whatever the callback has queued. */
static int finish_callback(lua_State *L, CONTINUATION_ARGS) {
    struct script_timer *timer = lua_touserdata(L, 1);
    if (timer->request && !timer->period) {
        request_finish(timer->request);
        arm(L, timer);
    }
    return 0;
}

static int run_callback(lua_State *L) {
    struct script_timer *timer = pointer_of(event_result(L)->tag);
    lua_rawgetp(L, LUA_REGISTRYINDEX, timer);
    lua_getiuservalue(L, 1, 1);
    lua_pushvalue(L, 1);
    timer->tick++;
    if (timer->is_periodic) {
        lua_Integer periods = timer->period ? (lua_Integer)((clock_now() - timer->start) / timer->period) : 0;
        if (periods > timer->tick)
            timer->tick = periods;
        arm(L, timer);
    } else {
        deactivate(L, timer);
    }
    lua_callk(L, 1, 0, 0, finish_callback);
    return finish_callback(L, LUA_OK, 0);
}

enum step timer_fire(struct script_state *script, struct request *request) {
    return event_run(script, event_create(script, run_callback), &request->mail);
}

int timer_sleep(lua_State *L) {
    uint64_t delay = timer_expect_delay(L, 1, "iso.sleep");
    event_check_can_suspend(L, "iso.sleep");
    if (event_of(L)->is_in_zone)
        return async_forward(L, EMBEDDED_FUTURES, "sleep");
    struct request *request;
    struct fault fault;
    if (request_timer(script_actor(L), delay ? clock_now() + delay : 0, &request, &fault))
        raise_fault(L, "iso.sleep", &fault);
    return event_await(L, request, continue_return_nothing);
}

int timer_now(lua_State *L) {
    lua_pushnumber(L, (lua_Number)clock_now() / (lua_Number)MILLISECOND);
    return 1;
}

int timer_time(lua_State *L) {
    lua_pushnumber(L, (lua_Number)clock_read(CLOCK_REALTIME) / (lua_Number)MILLISECOND);
    return 1;
}

static int cancel(lua_State *L) {
    struct script_timer *timer = object_expect(L, 1, &timer_class, "timer:cancel", "self");
    if (timer->request) {
        request_finish(timer->request);
        deactivate(L, timer);
    }
    return 0;
}

static bool push_field(lua_State *L, struct object *object, const char *name) {
    const struct script_timer *timer = container_of(object, struct script_timer, object);
    if (strcmp(name, "tick") == 0)
        lua_pushinteger(L, timer->tick);
    else if (strcmp(name, "active") == 0)
        lua_pushboolean(L, timer->request != NULL);
    else
        return false;
    return true;
}

static const struct object_class timer_class = {
    .noun = "a timer",
    .methods = (const luaL_Reg[]){{"cancel", cancel}, {NULL, NULL}},
    .push_field = push_field,
};
