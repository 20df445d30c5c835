#include "daemon/lua/event.h"

#include "daemon/delivery/receive.h"
#include "daemon/lua/errors.h"
#include "daemon/lua/failure.h"
#include "daemon/lua/traceback.h"

enum { THREAD_VALUE = 1, ZONE_VALUE, TRACEBACK_VALUE, VALUE_COUNT = TRACEBACK_VALUE };
enum { SPARE_LIMIT = 32 };

const struct class event_class = {.noun = "a suspended event"};

static const char microtasks_key;

void event_push(lua_State *L, struct event *event) {
    lua_rawgetp(L, LUA_REGISTRYINDEX, event);
}

static void unanchor(struct script *script, const void *key) {
    lua_pushnil(script->main);
    lua_rawsetp(script->main, LUA_REGISTRYINDEX, key);
}

static void set_value(lua_State *L, struct event *event, int slot) {
    event_push(L, event);
    lua_insert(L, -2);
    lua_setiuservalue(L, -2, slot);
    lua_pop(L, 1);
}

static void push_value(lua_State *L, struct event *event, int slot) {
    event_push(L, event);
    lua_getiuservalue(L, -1, slot);
    lua_remove(L, -2);
}

void event_push_zone(lua_State *L) {
    if (event_of(L)->is_in_zone)
        push_value(L, event_of(L), ZONE_VALUE);
    else
        lua_pushnil(L);
}

void event_set_zone(lua_State *L) {
    event_of(L)->is_in_zone = lua_toboolean(L, -1);
    set_value(L, event_of(L), ZONE_VALUE);
}

static int add_spare(lua_State *L) {
    struct script *script = script_of(L);
    struct event *event = lua_newuserdatauv(L, sizeof *event, VALUE_COUNT);
    *event = (struct event){.object.class = &event_class, .thread = lua_newthread(L)};
    state_hold(event->thread, true);
    lua_setiuservalue(L, -2, THREAD_VALUE);
    lua_rawsetp(L, LUA_REGISTRYINDEX, event);
    list_append(&script->spare_events, &event->link);
    script->spare_count++;
    return 0;
}

struct event *event_open(struct script *script, lua_CFunction work) {
    if (!script->spare_count) {
        lua_pushcfunction(script->main, add_spare);
        if (lua_pcall(script->main, 0, 0, 0) != LUA_OK) {
            script_fail_for_memory(script, script->main);
            return NULL;
        }
    }
    struct event *event = container_of(script->spare_events.next, struct event, link);
    list_remove(&event->link);
    script->spare_count--;
    memset(&event->work, 0, sizeof *event - offsetof(struct event, work));
    event->work = work;
    return event;
}

void event_drop_spares(struct script *script) {
    for (; script->spare_count; script->spare_count--)
        unanchor(script, container_of(list_pop(&script->spare_events), struct event, link));
    if (lua_rawgetp(script->main, LUA_REGISTRYINDEX, &microtasks_key) != LUA_TNIL && !script->microtask_count)
        unanchor(script, &microtasks_key);
    lua_pop(script->main, 1);
}

void event_note_received(struct script *script, struct event *event, const struct message *message) {
    bool is_backlog = message && relaxed_load(&script->state.isolate->stop_is_ordered);
    bool is_for_name = message && message->name_size;
    script->backlog_receivers += is_backlog - event->receives_backlog;
    script->name_receivers += is_for_name - event->receives_for_name;
    event->receives_backlog = is_backlog;
    event->receives_for_name = is_for_name;
}

static void count_suspended(struct script *script, struct event *event, bool is_counted) {
    struct actor *handler = &script->state.isolate->actor;
    event->is_counted = is_counted;
    script->suspended_handlers += is_counted ? 1 : -1;
    handler->is_saturated = script->suspended_handlers >= handler->broker->limits.events;
}

void event_release_message(struct script *script, struct event *event, bool even_a_call) {
    event_note_received(script, event, NULL);
    if (!event->message || (event->message->call && !even_a_call))
        return;
    actor_finish_message(&script->state.isolate->actor, event->message);
    event->message = NULL;
    event->awaits_result = false;
}

static void end(struct script *script, struct event *event) {
    if (event->on_end)
        event->on_end(script, event);
    if (event->message)
        actor_finish_message(&script->state.isolate->actor, event->message);
    if (event->is_counted)
        count_suspended(script, event, false);
    event_note_received(script, event, NULL);

    if (script->spare_count < SPARE_LIMIT) {
        list_prepend(&script->spare_events, &event->link);
        script->spare_count++;
    } else {
        unanchor(script, event);
    }
}

static bool has_caller(const struct event *event) {
    return event->is_outcome || (event->message && event->message->call);
}

static int keep_traceback(lua_State *L) {
    if (!has_caller(event_of(L))) {
        traceback_push(L);
        set_value(L, event_of(L), TRACEBACK_VALUE);
    }
    return 1;
}

static int finish_body(lua_State *L, int status, lua_KContext context) {
    (void)context;
    if (status == LUA_OK || status == LUA_YIELD)
        return 0;
    state_checkpoint(L);
    struct event *event = event_of(L);
    int error = lua_gettop(L);
    if (event->is_outcome) {
        failure_end_run(L, error);
    } else if (has_caller(event)) {
        failure_answer(L, error, &event->message->call);
    } else {
        push_value(L, event, TRACEBACK_VALUE);
        lua_pushnil(L);
        set_value(L, event, TRACEBACK_VALUE);
        failure_report(L, error, error + 1);
    }
    return 0;
}

static int body(lua_State *L) {
    lua_pushcfunction(L, keep_traceback);
    lua_pushcfunction(L, event_of(L)->work);
    return finish_body(L, lua_pcallk(L, 0, 0, 1, 0, finish_body), 0);
}

static void finish_mail(struct script *script) {
    struct mail *mail = script->mail;
    script->mail = NULL;
    if (!mail)
        return;
    if (mail->kind == MAIL_MESSAGE)
        actor_finish_message(&script->state.isolate->actor, container_of(mail, struct message, mail));
    else if (mail->kind == MAIL_RESULT)
        request_finish(container_of(mail, struct request, mail));
    else
        blocked_send_free(container_of(mail, struct blocked_send, mail));
}

/* Runs the event until it pauses or ends. */
static void resume(struct script *script, struct event *event) {
    lua_State *thread = event->thread;
    if (lua_status(thread) == LUA_OK)
        lua_pushcfunction(thread, body);
    script->current = event;
    script->pause = PAUSE_NONE;
    script->stack_base = __builtin_frame_address(0);
    script_switch(script, thread);
    int result_count;
    int status = lua_resume(thread, NULL, 0, &result_count);
    relaxed_store(&script->running, NULL);
    finish_mail(script);

    /* The body catches the script's errors, so this is the end of the isolate or of its memory. */
    if (status != LUA_OK && status != LUA_YIELD)
        script_fail_for_memory(script, thread);
    else if (script->overdraft || script->refused)
        script_attend(script, script->main);
    if (isolate_has_ended(script->state.isolate) || script->pause == PAUSE_SLICED ||
        script->pause == PAUSE_ROOM)
        return;

    script->current = NULL;
    if (status == LUA_OK)
        end(script, event);
    else if (event->message && !event->is_counted)
        count_suspended(script, event, true);
    else if (!event->message && event->is_parked)
        unanchor(script, event);
}

void event_queue(lua_State *L, enum queue_end end) {
    struct script *script = script_of(L);
    if (lua_rawgetp(L, LUA_REGISTRYINDEX, &microtasks_key) == LUA_TNIL) {
        lua_pop(L, 1);
        lua_newtable(L);
        lua_pushvalue(L, -1);
        lua_rawsetp(L, LUA_REGISTRYINDEX, &microtasks_key);
    }
    lua_insert(L, -2);
    if (!script->microtask_count)
        script->first_microtask = 1;
    else if (end == QUEUE_FIRST)
        script->first_microtask--;
    lua_rawseti(L, -2, script->first_microtask + (end == QUEUE_FIRST ? 0 : script->microtask_count));
    script->microtask_count++;
    lua_pop(L, 1);
}

int event_return_nothing(lua_State *L, int status, lua_KContext context) {
    (void)L, (void)status, (void)context;
    return 0;
}

static int run_microtask(lua_State *L) {
    lua_xmove(script_of(L)->main, L, 1);
    lua_callk(L, 0, 0, 0, event_return_nothing);
    return 0;
}

/* A function stays on the main stack, for its event to take. */
static struct event *take_microtask(struct script *script) {
    lua_State *L = script->main;
    lua_rawgetp(L, LUA_REGISTRYINDEX, &microtasks_key);
    lua_rawgeti(L, -1, script->first_microtask);
    lua_pushnil(L);
    lua_rawseti(L, -3, script->first_microtask++);
    lua_remove(L, -2);
    script->microtask_count--;
    struct event *event = lua_touserdata(L, -1);
    if (!event)
        return event_open(script, run_microtask);
    lua_pop(L, 1);
    return event;
}

enum step event_run(struct script *script, struct event *event, struct mail *mail) {
    struct isolate *isolate = script->state.isolate;
    isolate->wants_tidy = true; /* even an event that allocates nothing can let go of something */
    script->mail = mail;
    if (!event)
        finish_mail(script);
    for (;; event = take_microtask(script)) {
        if (event)
            resume(script, event);
        if (isolate_has_ended(isolate) || script->waits_for_room)
            return STEP_DONE;
        if (script->current)
            return STEP_SLICED;
        if (!script->microtask_count)
            break;
        /* An overrun is left to the hook in the next microtask, where there are frames to show. */
        if (relaxed_load(&script->state.interrupted) && isolate_check_interrupt(isolate) == INTERRUPT_YIELD)
            return STEP_SLICED;
    }
    if (script->stop_is_done)
        isolate_end(isolate, END_STOPPED);
    return STEP_DONE;
}

void event_expect_yield(lua_State *L, const char *function) {
    if (!script_can_yield(L))
        error_raise(L, ISO_E_INVALID,
                    "%s cannot suspend inside a function that C calls, such as a sort comparator, a gsub "
                    "callback or __tostring; call it before or after",
                    function);
}

int event_suspend(lua_State *L, lua_KFunction then) {
    script_of(L)->pause = PAUSE_SUSPENDED;
    return lua_yieldk(L, 0, 0, then);
}

int event_await(lua_State *L, struct request *request, lua_KFunction then) {
    request->tag = (uintptr_t)event_of(L);
    return event_suspend(L, then);
}

int event_wait_for_room(lua_State *L, lua_KFunction then) {
    script_of(L)->waits_for_room = true;
    script_of(L)->pause = PAUSE_ROOM;
    return lua_yieldk(L, 0, 0, then);
}

int event_park(lua_State *L) {
    event_of(L)->is_parked = true;
    return event_suspend(L, event_return_nothing);
}

bool event_unpark(lua_State *L) {
    struct event *event = object_test(L, -1, &event_class);
    if (!event || !event->is_parked)
        return false;
    event->is_parked = false;
    lua_pushvalue(L, -1);
    lua_rawsetp(L, LUA_REGISTRYINDEX, event);
    return true;
}
