#include "daemon/lua/insight.h"

#include "daemon/lua/event.h"
#include "daemon/lua/group.h"
#include "daemon/lua/inbox.h"
#include "daemon/lua/object.h"
#include "daemon/lua/traceback.h"
#include "proto/utf8.h"
#include "proto/writer.h"

#include <stdio.h>

enum { NEAREST_LEVELS = 16, DEEPEST_NESTING = 32 };

static const char parked_key;

static bool is_scripts_own(const lua_Debug *frame) {
    return frame->what[0] != 'C' && strncmp(frame->source, RUNTIME_CHUNK, strlen(RUNTIME_CHUNK)) != 0;
}

static bool find_script_frame(lua_State *L, lua_Debug *frame) {
    for (int level = 0; level < NEAREST_LEVELS && lua_getstack(L, level, frame); level++)
        if (lua_getinfo(L, "Sl", frame) && is_scripts_own(frame))
            return true;
    return false;
}

static struct source_location place_at(const char *file, int line) {
    struct source_location place = {0};
    if (file)
        snprintf(place.text, sizeof place.text, "%.300s:%d", file, line);
    return place;
}

static const char *file_of(const lua_Debug *frame) {
    return frame->source[0] == '@' ? frame->source + 1 : frame->short_src;
}

static struct source_location place_in(lua_State *thread) {
    lua_Debug frame;
    return thread && find_script_frame(thread, &frame) ? place_at(file_of(&frame), frame.currentline)
                                                       : (struct source_location){0};
}

struct site insight_calling_site(lua_State *L) {
    lua_Debug frame;
    if (!find_script_frame(L, &frame))
        return (struct site){0};
    return (struct site){group_keep_file_name(state_group(L), file_of(&frame)), frame.currentline};
}

void insight_note_parking(lua_State *L) {
    object_push_weak_table(L, &parked_key, "k");
    event_push(L, event_of(L));
    lua_pushboolean(L, true);
    lua_rawset(L, -3);
}

/* The script's own coroutine that a yield of ours has passed through, if any: `resume` has it as argument 1.
 */
static lua_State *resumed_by(lua_State *thread) {
    lua_Debug frame;
    if (!lua_getstack(thread, 0, &frame) || !lua_getinfo(thread, "S", &frame) || frame.what[0] != 'C' ||
        !lua_getlocal(thread, &frame, 1))
        return NULL;
    lua_State *inner = lua_tothread(thread, -1);
    lua_pop(thread, 1);
    return inner && inner != thread && lua_status(inner) == LUA_YIELD ? inner : NULL;
}

static void take_paused(struct traceback *traceback, lua_State *thread) {
    struct resumer chain[DEEPEST_NESTING], *outer = NULL;
    lua_State *inner;
    for (size_t depth = 0; depth < DEEPEST_NESTING && (inner = resumed_by(thread)); depth++, thread = inner) {
        chain[depth] = (struct resumer){.thread = thread, .outer = outer};
        outer = &chain[depth];
    }
    traceback_take(traceback, thread, outer);
}

static void write_stack(struct buffer *out, const char *state, const struct event *event,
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
    struct script *script;
    struct buffer *out;
    size_t count, most;
};

static void add_if_suspended(struct stacks *stacks, const struct event *event) {
    if (event == stacks->script->current || lua_status(event->thread) != LUA_YIELD ||
        ++stacks->count > stacks->most)
        return;
    struct traceback traceback;
    take_paused(&traceback, event->thread);
    write_stack(stacks->out, "suspended", event, &traceback);
}

static void add_current(struct stacks *stacks) {
    struct script *script = stacks->script;
    lua_State *running = relaxed_load(&script->running);
    struct traceback traceback;
    if (running)
        traceback_take(&traceback, running, script->resumer);
    else if (script->current && lua_status(script->current->thread) == LUA_YIELD)
        take_paused(&traceback, script->current->thread);
    else
        return;
    stacks->count++;
    write_stack(stacks->out, script->pause == PAUSE_ROOM ? "waiting for room" : "running", script->current,
                &traceback);
}

/* The registry has other userdata too, but only an event is of the size and the class. */
static struct event *event_at(lua_State *L, int index) {
    return lua_type(L, index) == LUA_TUSERDATA && lua_rawlen(L, index) == sizeof(struct event)
               ? object_test(L, index, &event_class)
               : NULL;
}

static size_t write_stacks(struct isolate *isolate, struct buffer *out, size_t most) {
    struct stacks stacks = {.script = isolate->context, .out = out, .most = most};
    lua_State *L = stacks.script->main;
    if (!L)
        return 0;
    add_current(&stacks);
    for (lua_pushnil(L); lua_next(L, LUA_REGISTRYINDEX); lua_pop(L, 1))
        if (event_at(L, -1))
            add_if_suspended(&stacks, event_at(L, -1));
    if (lua_rawgetp(L, LUA_REGISTRYINDEX, &parked_key) == LUA_TTABLE) {
        for (lua_pushnil(L); lua_next(L, -2); lua_pop(L, 2))
            if (lua_rawgetp(L, LUA_REGISTRYINDEX, lua_touserdata(L, -2)) == LUA_TNIL && event_at(L, -3))
                add_if_suspended(&stacks, event_at(L, -3));
    }
    lua_pop(L, 1);
    return stacks.count;
}

static struct source_location locate_event(struct isolate *isolate) {
    const struct script *script = isolate->context;
    return place_in(relaxed_load(&script->running));
}

static struct source_location locate_port(struct isolate *isolate, const struct port *port) {
    (void)isolate;
    struct site site = inbox_site(port);
    return place_at(site.file, site.line);
}

/* Where an event sleeps, or where a timer's function is. */
static struct source_location locate_timer(struct isolate *isolate, const struct request *timer) {
    lua_State *L = ((struct script *)isolate->context)->main;
    struct object *waiter = pointer_of(timer->tag);
    if (!waiter)
        return (struct source_location){0};
    if (waiter->class == &event_class)
        return place_in(container_of(waiter, struct event, object)->thread);
    int top = lua_gettop(L);
    lua_Debug function;
    bool is_known = lua_rawgetp(L, LUA_REGISTRYINDEX, waiter) == LUA_TUSERDATA &&
                    lua_getiuservalue(L, -1, 1) == LUA_TFUNCTION && lua_getinfo(L, ">S", &function) &&
                    is_scripts_own(&function);
    lua_settop(L, top);
    return is_known ? place_at(file_of(&function), function.linedefined) : (struct source_location){0};
}

const struct introspection lua_insight = {locate_event, locate_port, locate_timer, write_stacks};
