#include "daemon/lua/event/event.h"

#include "daemon/delivery/receive.h"
#include "daemon/isolate/answer.h"
#include "daemon/isolate/handler_error.h"
#include "daemon/lua/codec/codec.h"
#include "daemon/lua/codec/descriptor_value.h"
#include "daemon/lua/event/bug.h"
#include "daemon/lua/event/failure.h"
#include "daemon/lua/event/handler_scope.h"
#include "daemon/lua/event/received_job.h"
#include "daemon/lua/event/saturation.h"
#include "daemon/lua/vm/traceback.h"

enum {
    THREAD_VALUE = 1,
    ZONE_VALUE,
    TRACEBACK_VALUE,
    NAME_VALUE,
    QUEUE_VALUE,
    SCOPE_VALUE,
    VALUE_COUNT = SCOPE_VALUE
};
enum { MAX_FREE_EVENTS = 32 };

const struct object_class event_class = {.noun = "a suspended event"};

const char parked_events_key;
static const char microtasks_key;

void event_push(lua_State *L, struct script_event *event) {
    lua_rawgetp(L, LUA_REGISTRYINDEX, event);
}

/* An event is anchored in the Lua registry under its own address, so that it is not collected. */
static void unanchor(struct script_state *script, const void *key) {
    lua_pushnil(script->main);
    lua_rawsetp(script->main, LUA_REGISTRYINDEX, key);
}

static void set_value(lua_State *L, struct script_event *event, int slot) {
    event_push(L, event);
    lua_insert(L, -2);
    lua_setiuservalue(L, -2, slot);
    lua_pop(L, 1);
}

static void push_value(lua_State *L, struct script_event *event, int slot) {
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

void event_push_scope(lua_State *L) {
    push_value(L, event_of(L), SCOPE_VALUE);
}

void event_set_scope(lua_State *L) {
    event_of(L)->scope = lua_touserdata(L, -1);
    set_value(L, event_of(L), SCOPE_VALUE);
}

void event_copy_name(lua_State *L, const struct message *message) {
    struct script_event *event = event_of(L);
    if (message->name_size && !event->name_copy) {
        event->name_copy = lua_newuserdatauv(L, NAME_LIMIT, 0);
        set_value(L, event, NAME_VALUE);
    }
    if (message->name_size)
        memcpy(event->name_copy, message_name(message), message->name_size);
    event->name_copy_size = message->name_size;
    event->has_name_copy = true;
}

void event_push_name(lua_State *L) {
    const struct script_event *event = event_of(L);
    const struct message *message = event->has_name_copy ? NULL : event->message;
    size_t size = message ? message->name_size : event->name_copy_size;
    if (size)
        lua_pushlstring(L, message ? message_name(message) : event->name_copy, size);
    else
        lua_pushnil(L);
}

void event_note_job(lua_State *L, const struct request *job, bool is_captured) {
    struct script_event *event = event_of(L);
    event->attempt = job->attempt;
    event->is_captured = is_captured;
    if (!is_captured)
        return;
    lua_pushlstring(L, job->name, job->name_size);
    set_value(L, event, QUEUE_VALUE);
}

void event_push_capturing_queue(lua_State *L) {
    push_value(L, event_of(L), QUEUE_VALUE);
}

static int add_free_event(lua_State *L) {
    struct script_state *script = script_of(L);
    struct script_event *event = lua_newuserdatauv(L, sizeof *event, VALUE_COUNT);
    *event = (struct script_event){.object.class = &event_class, .coroutine = lua_newthread(L)};
    coroutine_set_reserved(event->coroutine, true);
    lua_setiuservalue(L, -2, THREAD_VALUE);
    lua_rawsetp(L, LUA_REGISTRYINDEX, event);
    list_append(&script->free_events, &event->link);
    script->free_event_count++;
    return 0;
}

struct script_event *event_create(struct script_state *script, lua_CFunction function) {
    if (!script->free_event_count) {
        lua_pushcfunction(script->main, add_free_event);
        if (lua_pcall(script->main, 0, 0, 0) != LUA_OK) {
            script_fail_out_of_memory(script, script->main);
            return NULL;
        }
    }
    struct script_event *event = container_of(script->free_events.next, struct script_event, link);
    list_remove(&event->link);
    script->free_event_count--;
    memset(&event->function, 0, sizeof *event - offsetof(struct script_event, function));
    event->function = function;
    return event;
}

void event_trim_caches(struct script_state *script) {
    for (; script->free_event_count; script->free_event_count--)
        unanchor(script, container_of(list_pop(&script->free_events), struct script_event, link));
    if (lua_rawgetp(script->main, LUA_REGISTRYINDEX, &microtasks_key) != LUA_TNIL && !script->microtask_count)
        unanchor(script, &microtasks_key);
    lua_pop(script->main, 1);
}

void event_note_received(struct script_state *script, struct script_event *event,
                         const struct message *message) {
    bool is_backlog = message && relaxed_load(&script->isolate->is_stopping);
    bool is_for_name = message && message->name_size;
    script->events_delaying_stop += is_backlog - event->delays_stop;
    script->events_delaying_reload += is_for_name - event->delays_reload;
    event->delays_stop = is_backlog;
    event->delays_reload = is_for_name;
    relaxed_store(&script->isolate->is_following_up, script->events_delaying_reload > 0);
}

void event_finish_message(struct script_state *script, struct script_event *event) {
    isolate_finish_message(script->isolate, event->message);
    event->message = NULL;
    event->awaits_result = false;
}

void event_release_message(struct script_state *script, struct script_event *event, bool fails_call) {
    event_note_received(script, event, NULL);
    struct message *message = event->message;
    static const char abandoned[] = "its worker was stopped while it waited for a socket";
    if (fails_call && message && message->call && message->call->job_id) /* finishing it would complete it */
        isolate_fail_call(
            script->isolate, call_detach(message),
            &(struct handler_error){.error = {.text = abandoned, .text_size = sizeof abandoned - 1}});
    if (message && message_is_counted(message))
        list_move(&script->released_posts, &message->mail.link);
    else if (message && (!message->call || fails_call))
        event_finish_message(script, event);
}

static void end_event(struct script_state *script, struct script_event *event) {
    if (event->on_end)
        event->on_end(script, event);
    if (event->message)
        isolate_finish_message(script->isolate, event->message);
    if (event->counts_as_suspended)
        saturation_on_handler_end(script, event);
    if (event->owns_scope)
        handler_scope_close(event);
    event_note_received(script, event, NULL);

    if (script->free_event_count < MAX_FREE_EVENTS) {
        list_prepend(&script->free_events, &event->link);
        script->free_event_count++;
    } else {
        unanchor(script, event);
    }
}

bool event_error_fails_message(lua_State *L) {
    const struct script_event *event = event_of(L);
    const struct message *message = event->message;
    return message && (message->call || event->errors_are_fatal ||
                       message_is_for_named_port(script_isolate(L), message));
}

/* The message handler. The function that raised the error is at level 1. */
static int save_traceback(lua_State *L) {
    struct script_event *event = event_of(L);
    event->has_bug = bug_classify(L, 1, 1);
    if (!event->is_run_entry) {
        traceback_push(L);
        set_value(L, event, TRACEBACK_VALUE);
    }
    return 1;
}

/* A handler whose call is cancelled has done nothing wrong if it lets the error of iso.emit end it, or the
 * error of a wait for something that its iso.on_cancel has closed. */
static bool end_quietly_if_cancelled(lua_State *L, int error) {
    struct message *message = event_of(L)->message;
    if (!message || !message->call || !call_is_cancelled(message->call))
        return false;
    if (failure_kind_of(L, error) != FAILURE_CANCELLED &&
        !(message->call->is_watched && error_has_code(L, error, ISO_E_CLOSED)))
        return false;
    if (message->call->job_id) /* finishing its message would try to complete it */
        failure_reply(L, error, &message->call);
    else
        call_reply(script_actor(L), call_detach(message), VALUE_NIL);
    return true;
}

static int finish_body(lua_State *L, CONTINUATION_ARGS) {
    if (status == LUA_OK || status == LUA_YIELD) {
        if (event_of(L)->holds_jobs)
            received_jobs_release_all(L);
        return 0;
    }
    script_checkpoint(L);
    isolate_discard_writes(script_isolate(L));
    struct script_event *event = event_of(L);
    int error = lua_gettop(L);
    received_jobs_fail_all(L, error);
    if (event->is_run_entry) {
        failure_end_run(L, error, event->has_bug);
        return 0;
    }
    push_value(L, event, TRACEBACK_VALUE);
    lua_pushnil(L);
    set_value(L, event, TRACEBACK_VALUE);
    if (end_quietly_if_cancelled(L, error))
        return 0;
    bool is_answer = failure_kind_of(L, error) == FAILURE_DECLARED && event->message &&
                     (event->message->call || message_is_for_named_port(script_isolate(L), event->message));
    struct handler_error failure = {.error.always_fatal = event->errors_are_fatal && !is_answer,
                                    .is_bug = event->has_bug,
                                    .is_uncaught = !event_error_fails_message(L)};
    if (event->message && (!failure.is_uncaught || message_is_counted(event->message)))
        failure_fail_message(L, error, error + 1, &event->message, failure);
    else
        failure_report(L, error, error + 1);
    return 0;
}

/* The outermost function of every event's coroutine. finish_body delivers an uncaught error. */
static int body(lua_State *L) {
    lua_pushcfunction(L, save_traceback);
    lua_pushcfunction(L, event_of(L)->function);
    return finish_body(L, lua_pcallk(L, 0, 0, 1, 0, finish_body), 0);
}

static void finish_mail(struct script_state *script) {
    struct mail *mail = script->mail;
    script->mail = NULL;
    if (!mail)
        return;
    if (mail->kind == MAIL_MESSAGE)
        isolate_finish_message(script->isolate, container_of(mail, struct message, mail));
    else if (mail->kind == MAIL_RESULT)
        request_finish(container_of(mail, struct request, mail));
    else
        blocked_send_free(container_of(mail, struct blocked_send, mail));
}

/* Runs the event until it yields or ends. */
static void resume(struct script_state *script, struct script_event *event) {
    lua_State *coroutine = event->coroutine;
    if (lua_status(coroutine) == LUA_OK)
        lua_pushcfunction(coroutine, body);
    script->current = event;
    script->yield_reason = YIELD_NONE;
    script->stack_base = __builtin_frame_address(0);
    script_set_running(script, coroutine);
    int result_count;
    int status = lua_resume(coroutine, NULL, 0, &result_count);
    relaxed_store(&script->running, NULL);
    finish_mail(script);

    /* `body` catches the script's errors, so an error here means the isolate has ended or has no memory. */
    if (status != LUA_OK && status != LUA_YIELD)
        script_fail_out_of_memory(script, coroutine);
    else if (script->excess_bytes || script->failed_size)
        script_handle_interrupt(script, script->main);
    /* A sliced or blocked event stays `current`, so that it is the next to resume. */
    if (isolate_has_ended(script->isolate) || script->yield_reason == YIELD_SLICED ||
        script->yield_reason == YIELD_BLOCKED_SEND)
        return;

    script->current = NULL;
    if (status == LUA_OK) {
        end_event(script, event);
    } else if (event->message) {
        saturation_on_handler_suspend(script, event);
    } else if (event->is_parked) {
        unanchor(script, event);
    }
    isolate_commit_writes(script->isolate);
}

void event_queue(lua_State *L, enum queue_end end) {
    struct script_state *script = script_of(L);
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

static int run_microtask(lua_State *L) {
    lua_xmove(script_of(L)->main, L, 1);
    lua_callk(L, 0, 0, 0, continue_return_nothing);
    return 0;
}

/* Returns the next microtask's event. A queued function stays on the main stack, for run_microtask. */
static struct script_event *take_microtask(struct script_state *script) {
    lua_State *L = script->main;
    lua_rawgetp(L, LUA_REGISTRYINDEX, &microtasks_key);
    lua_rawgeti(L, -1, script->first_microtask);
    lua_pushnil(L);
    lua_rawseti(L, -3, script->first_microtask++);
    lua_remove(L, -2);
    script->microtask_count--;
    struct script_event *event = lua_touserdata(L, -1);
    if (!event)
        return event_create(script, run_microtask);
    lua_pop(L, 1);
    return event;
}

enum step event_run(struct script_state *script, struct script_event *event, struct mail *mail) {
    struct isolate *isolate = script->isolate;
    isolate->has_garbage = true; /* even an event that allocates nothing can create garbage */
    script->mail = mail;
    if (!event)
        finish_mail(script);
    for (;; event = take_microtask(script)) {
        if (event)
            resume(script, event);
        if (isolate_has_ended(isolate) || script->has_blocked_send)
            return STEP_DONE;
        if (script->current)
            return STEP_YIELDED;
        if (!script->microtask_count)
            break;
        /* An overrun of `event_time` is left to the next microtask's hook, which can take a traceback. */
        if (relaxed_load(&script->interrupted) && isolate_check_interrupt(isolate) == INTERRUPT_YIELD)
            return STEP_YIELDED;
    }
    if (script->must_collect) {
        script->must_collect = false;
        lua_gc(script->main, LUA_GCCOLLECT);
    }
    if (script->unswept_descriptors)
        descriptor_values_sweep(script);
    if (script->stop_is_done)
        isolate_end(isolate, END_STOPPED);
    saturation_update(script);
    return STEP_DONE;
}

void event_check_can_suspend(lua_State *L, const char *function) {
    if (!script_can_yield(L))
        error_raise(L, ISO_E_INVALID,
                    "%s cannot suspend inside a function that C calls, such as a sort comparator, a gsub "
                    "callback or __tostring; call it before or after",
                    function);
}

int event_suspend(lua_State *L, lua_KFunction then) {
    script_of(L)->yield_reason = YIELD_SUSPENDED;
    return lua_yieldk(L, 0, 0, then);
}

int event_await(lua_State *L, struct request *request, lua_KFunction then) {
    request->tag = (uintptr_t)event_of(L);
    return event_suspend(L, then);
}

/* A suspension commits the writes to a store, so an isolate that has one gets longer to finish without. */
bool event_has_run_long(lua_State *L) {
    const struct isolate *isolate = script_isolate(L);
    uint64_t allowed = (isolate_has_store(isolate) ? 100 : 2) * MILLISECOND;
    return clock_coarse() >= relaxed_load(&isolate->event_began) + allowed;
}

int event_let_others_run(lua_State *L, lua_KFunction then) {
    struct request *timer;
    struct fault fault;
    if (request_timer(script_actor(L), 0, &timer, &fault))
        return then(L, LUA_OK, 0);
    return event_await(L, timer, then);
}

bool event_push_result(lua_State *L, struct request *request, const char *function) {
    if (request->error) {
        failure_push_error(L, request, function);
        return false;
    }
    if (codec_try_decode(L, request_value(request)))
        return true;
    struct fault fault;
    codec_explain_too_large(L, request_value(request), "a reply", &fault);
    lua_pushfstring(L, "%s: %s", function, fault.text);
    error_wrap(L, fault.code);
    lua_pushboolean(L, true);
    lua_setfield(L, -2, "delivered");
    return false;
}

int event_return_result(lua_State *L, const char *function) {
    return event_push_result(L, event_result(L), function) ? 1 : lua_error(L);
}

int event_await_blocked_send(lua_State *L, lua_KFunction then) {
    script_of(L)->has_blocked_send = true;
    script_of(L)->yield_reason = YIELD_BLOCKED_SEND;
    return lua_yieldk(L, 0, 0, then);
}

/* It waits for the outcome of a blocked send, of which there is none. */
int event_halt(lua_State *L) {
    return event_await_blocked_send(L, continue_return_nothing);
}

int event_park(lua_State *L) {
    if (!event_of(L)->message) {
        object_push_weak_table(L, &parked_events_key, "k");
        event_push(L, event_of(L));
        lua_pushboolean(L, true);
        lua_rawset(L, -3);
    }
    event_of(L)->is_parked = true;
    return event_suspend(L, continue_return_nothing);
}

bool event_unpark(lua_State *L) {
    struct script_event *event = object_test(L, -1, &event_class);
    if (!event || !event->is_parked)
        return false;
    event->is_parked = false;
    lua_pushvalue(L, -1);
    lua_rawsetp(L, LUA_REGISTRYINDEX, event);
    return true;
}
