#include "daemon/lua/runtime/introspection.h"

#include "daemon/lua/event/event_call.h"
#include "daemon/lua/event/own_port.h"
#include "daemon/lua/event/saturation.h"
#include "proto/utf8.h"
#include "proto/writer.h"

#include <stdio.h>

enum { MAX_NESTING = 32 };

static struct source_location location_at(const char *file, int line) {
    struct source_location location = {0};
    if (file)
        snprintf(location.text, sizeof location.text, "%.300s:%d", file, line);
    return location;
}

static struct source_location location_in(lua_State *coroutine) {
    lua_Debug frame;
    return coroutine && find_script_frame(coroutine, &frame)
               ? location_at(frame_file(&frame), frame.currentline)
               : (struct source_location){0};
}

/* Returns the script's coroutine that this one was resuming when it yielded (argument 1), or NULL. */
static lua_State *resumed_by(lua_State *coroutine) {
    lua_Debug frame;
    if (!lua_getstack(coroutine, 0, &frame) || !lua_getinfo(coroutine, "S", &frame) || frame.what[0] != 'C' ||
        !lua_getlocal(coroutine, &frame, 1))
        return NULL;
    lua_State *inner = lua_tothread(coroutine, -1);
    lua_pop(coroutine, 1);
    return inner && inner != coroutine && lua_status(inner) == LUA_YIELD ? inner : NULL;
}

static void take_suspended(struct traceback *traceback, lua_State *coroutine) {
    struct resumer chain[MAX_NESTING], *outer = NULL;
    lua_State *inner;
    for (size_t depth = 0; depth < MAX_NESTING && (inner = resumed_by(coroutine));
         depth++, coroutine = inner) {
        chain[depth] = (struct resumer){.coroutine = coroutine, .outer = outer};
        outer = &chain[depth];
    }
    traceback_take(traceback, coroutine, outer);
}

static void write_stack(struct buffer *out, const char *state, const struct script_event *event,
                        struct traceback *traceback) {
    utf8_repair(traceback->text, traceback->size);
    write_map(out, 3);
    write_text(out, "state");
    write_text(out, state);
    write_text(out, "sender");
    if (event->has_sender)
        write_uint(out, event->sender.id);
    else
        write_nil(out);
    write_text(out, "frames");
    size_t count = 0;
    const char *end = traceback->text + traceback->size, *separator = "\n\t";
    for (const char *at = traceback->text; (at = memmem(at, (size_t)(end - at), separator, 2)); at += 2)
        count++;
    write_array(out, count);
    for (const char *at = memmem(traceback->text, traceback->size, separator, 2), *next; at; at = next) {
        at += 2;
        next = memmem(at, (size_t)(end - at), separator, 2);
        write_str(out, at, (size_t)((next ? next : end) - at));
    }
}

struct stacks {
    struct script_state *script;
    struct buffer *out;
    size_t count, max;
};

static void add_if_suspended(struct stacks *stacks, const struct script_event *event) {
    if (event == stacks->script->current || lua_status(event->coroutine) != LUA_YIELD ||
        ++stacks->count > stacks->max)
        return;
    struct traceback traceback;
    take_suspended(&traceback, event->coroutine);
    write_stack(stacks->out, "suspended", event, &traceback);
}

static void add_current(struct stacks *stacks) {
    struct script_state *script = stacks->script;
    lua_State *running = relaxed_load(&script->running);
    struct traceback traceback;
    if (running)
        traceback_take(&traceback, running, script->resumer);
    else if (script->current && lua_status(script->current->coroutine) == LUA_YIELD)
        take_suspended(&traceback, script->current->coroutine);
    else
        return;
    stacks->count++;
    write_stack(stacks->out, script->yield_reason == YIELD_BLOCKED_SEND ? "waiting for room" : "running",
                script->current, &traceback);
}

/* Not every userdata in the Lua registry is an object, so this checks the size before the class. */
static struct script_event *event_at(lua_State *L, int index) {
    return lua_type(L, index) == LUA_TUSERDATA && lua_rawlen(L, index) == sizeof(struct script_event)
               ? object_test(L, index, &event_class)
               : NULL;
}

static size_t write_stacks(struct isolate *isolate, struct buffer *out, size_t max) {
    struct stacks stacks = {.script = isolate->context, .out = out, .max = max};
    lua_State *L = stacks.script->main;
    if (!L)
        return 0;
    add_current(&stacks);
    for (lua_pushnil(L); lua_next(L, LUA_REGISTRYINDEX); lua_pop(L, 1))
        if (event_at(L, -1))
            add_if_suspended(&stacks, event_at(L, -1));
    if (lua_rawgetp(L, LUA_REGISTRYINDEX, &parked_events_key) == LUA_TTABLE) {
        for (lua_pushnil(L); lua_next(L, -2); lua_pop(L, 2))
            if (lua_rawgetp(L, LUA_REGISTRYINDEX, lua_touserdata(L, -2)) == LUA_TNIL && event_at(L, -3))
                add_if_suspended(&stacks, event_at(L, -3));
    }
    lua_pop(L, 1);
    return stacks.count;
}

static struct source_location locate_event(struct isolate *isolate) {
    const struct script_state *script = isolate->context;
    return location_in(relaxed_load(&script->running));
}

static struct source_location locate_port(struct isolate *isolate, const struct port *port) {
    (void)isolate;
    struct call_site site = own_port_site(port);
    return location_at(site.file, site.line);
}

/* Returns where the timer's event is suspended, or where the timer's callback is defined. */
static struct source_location locate_timer(struct isolate *isolate, const struct request *timer) {
    lua_State *L = ((struct script_state *)isolate->context)->main;
    struct object *waiter = pointer_of(timer->tag);
    if (!waiter)
        return (struct source_location){0};
    if (waiter->class == &event_class)
        return location_in(container_of(waiter, struct script_event, object)->coroutine);
    int top = lua_gettop(L);
    lua_Debug function;
    bool is_known = lua_rawgetp(L, LUA_REGISTRYINDEX, waiter) == LUA_TUSERDATA &&
                    lua_getiuservalue(L, -1, 1) == LUA_TFUNCTION;
    event_call_unwrap(L);
    is_known = is_known && lua_getinfo(L, ">S", &function) && frame_is_script_code(&function);
    lua_settop(L, top);
    return is_known ? location_at(frame_file(&function), function.linedefined) : (struct source_location){0};
}

static const char *saturating_limit(struct isolate *isolate) {
    return saturation_limit_name(isolate->context);
}

const struct introspection script_introspection = {locate_event, locate_port, locate_timer, write_stacks,
                                                   saturating_limit};
