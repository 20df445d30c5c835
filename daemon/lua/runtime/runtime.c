#include "daemon/lua/runtime/runtime.h"

#include "daemon/delivery/stream.h"
#include "daemon/host/sandbox.h"
#include "daemon/isolate/end.h"
#include "daemon/isolate/reload.h"
#include "daemon/lua/codec/closure.h"
#include "daemon/lua/codec/codec.h"
#include "daemon/lua/event/async.h"
#include "daemon/lua/event/event.h"
#include "daemon/lua/event/on_cancel.h"
#include "daemon/lua/event/own_port.h"
#include "daemon/lua/event/received_job.h"
#include "daemon/lua/event/saturation.h"
#include "daemon/lua/event/stream_reader.h"
#include "daemon/lua/event/timer.h"
#include "daemon/lua/launcher.h"
#include "daemon/lua/runtime/hooks.h"
#include "daemon/lua/runtime/introspection.h"
#include "daemon/lua/stdlib/library.h"
#include "daemon/lua/vm/group.h"
#include "daemon/lua/vm/source.h"

#include <stdlib.h>

/* Takes a fault as light userdata. Returns the entry function, or fills in the fault and returns nothing. */
static int set_up(lua_State *L) {
    struct script_state *script = script_of(L);
    library_open(L);
    if (script->closure)
        closure_push(L, script->closure);
    else if (group_load_script(script->group, L, lua_touserdata(L, 1)))
        return 0;
    return 1;
}

static int check_folders(const struct grants *grants, struct fault *fault) {
    int error = sandbox_refuse_private_tmp(&grants->files, fault);
    return error || !grants->files_need_check ? error : sandbox_check_folders(&grants->files, fault);
}

static int load(struct isolate *isolate, struct fault *fault) {
    struct script_state *script = isolate->context;
    script->isolate = isolate;
    int error = script->closure || !isolate->grants ? 0 : check_folders(isolate->grants, fault);
    if (!error)
        error = script_open(script, set_up, fault, fault);
    if (error)
        return error;
    return lua_gettop(script->main) ? 0 : fault->code;
}

static int return_run_results(lua_State *L, CONTINUATION_ARGS) {
    script_checkpoint(L);
    received_jobs_release_all(L);
    struct value results = codec_encode_list(L, 1, lua_gettop(L), "iso.run: the result");
    isolate_end_with_result(script_isolate(L), NULL, 0, &results);
    return 0;
}

static int finish_run_entry(lua_State *L, int status, lua_KContext context) {
    luaL_checkstack(L, LUA_MINSTACK, "too many results");
    return lua_gettop(L) == 1 ? async_resolve(L, return_run_results) : return_run_results(L, status, context);
}

static int run_entry(lua_State *L) {
    struct script_state *script = script_of(L);
    lua_xmove(script->main, L, 1);
    if (script->is_run) {
        lua_callk(L, codec_decode_list(L, script->entry_message), LUA_MULTRET, 0, finish_run_entry);
        return finish_run_entry(L, LUA_OK, 0);
    }
    codec_decode(L, script->entry_message);
    const struct message *snapshot = reload_snapshot(script_isolate(L));
    if (snapshot)
        codec_decode(L, message_value(snapshot));
    lua_callk(L, snapshot ? 2 : 1, 0, 0, continue_return_nothing);
    return 0;
}

static void end_entry(struct script_state *script, struct script_event *event) {
    (void)event;
    script->is_entry_unfinished = false;
    closure_free(script->closure);
    script->closure = NULL;
}

static enum step start(struct isolate *isolate, struct value message) {
    struct script_state *script = isolate->context;
    struct script_event *event = event_create(script, run_entry);
    if (!event)
        return STEP_DONE;
    event->is_run_entry = script->is_run;
    event->on_end = end_entry;
    script->is_entry_unfinished = true;
    script->entry_message = message;
    return event_run(script, event, NULL);
}

static bool is_entry_suspended(struct isolate *isolate) {
    const struct script_state *script = isolate->context;
    return script->is_entry_unfinished && !(script->current && script->current->on_end == end_entry);
}

/* Routes one piece of mail: a message, the outcome of a blocked send, parts, or a request that has ended. */
static enum step handle(struct isolate *isolate, struct mail *mail) {
    struct script_state *script = isolate->context;
    if (mail->kind == MAIL_MESSAGE)
        return own_port_deliver(script, container_of(mail, struct message, mail));
    if (mail->kind == MAIL_BLOCKED_SEND) {
        /* If the send was a call, `current` is NULL, and the event stays suspended until the reply. */
        script->has_blocked_send = false;
        return event_run(script, script->current, mail);
    }
    struct request *request =
        mail->kind == MAIL_PARTS ? call_of_parts(mail) : container_of(mail, struct request, mail);
    if (request->stream)
        return stream_reader_deliver(script, request);
    if (request->kind == REQUEST_CANCEL_WAIT)
        return on_cancel_deliver(script, request);
    struct object *waiter = pointer_of(request->tag);
    if (waiter->class != &event_class)
        return timer_fire(script, request);
    return event_run(script, container_of(waiter, struct script_event, object), mail);
}

static enum step resume(struct isolate *isolate) {
    struct script_state *script = isolate->context;
    return event_run(script, script->current, NULL);
}

/* The isolate layer waits for handlers itself. This makes a stop wait also for messages that the script takes
 * with `receive`, but only while it awaits a result or a timer, without which it could never continue.
 * A loop around `receive` cannot get to its backlog while it emits a stream. */
static bool delays_stop(struct isolate *isolate) {
    struct script_state *script = isolate->context;
    bool has_backlog = isolate->actor.awaited && own_port_has_backlog(script);
    if (has_backlog)
        streams_close_emitted(&isolate->actor, "the isolate that emits the stream is stopping");
    return has_backlog || (isolate->actor.awaited && script->events_delaying_stop);
}

static bool delays_reload(struct isolate *isolate) {
    const struct script_state *script = isolate->context;
    return script->events_delaying_reload > 0;
}

static void tidy(struct isolate *isolate) {
    struct script_state *script = isolate->context;
    event_trim_caches(script);
    /* One collection only halves Lua's string table, and an object with a finaliser takes two to free. */
    size_t before;
    do {
        before = relaxed_load(&isolate->memory);
        lua_gc(script->main, LUA_GCCOLLECT);
    } while (before > relaxed_load(&isolate->memory) + 4096);
    saturation_update(script);
}

static void interrupt(struct isolate *isolate) {
    script_on_signal(isolate->context);
}

static void script_free(struct script_state *script) {
    script_close(script);
    closure_free(script->closure);
    group_release(script->group);
    free_or_hold(script, sizeof *script);
}

static void destroy(struct isolate *isolate) {
    struct script_state *script = isolate->context;
    list_move_all(&isolate->actor.in_progress, &script->released_posts); /* to become dead letters */
    script_free(script);
}

static const char *code_path(const struct isolate *isolate) {
    const struct script_state *script = isolate->context;
    return group_path(script->group);
}

static const struct runtime lua_runtime = {
    .name = "lua",
    .introspection = &script_introspection,
    .can_suspend = true,
    .can_hold_store = true,
    .code_path = code_path,
    .load = load,
    .start = start,
    .handle = handle,
    .resume = resume,
    .is_entry_suspended = is_entry_suspended,
    .delays_stop = delays_stop,
    .stop = hooks_run_stop,
    .delays_reload = delays_reload,
    .snapshot = hooks_run_reload,
    .collect_garbage = tidy,
    .interrupt = interrupt,
    .destroy = destroy,
};

int runtime_spawn(struct actor *parent, struct script_group *group, struct closure *closure,
                  struct spawn *spawn, struct spawned *out, struct fault *fault) {
    struct script_state *script = malloc(sizeof *script);
    if (!script) {
        closure_refuse(closure);
        closure_free(closure);
        group_release(group);
        return fault_no_memory(fault);
    }
    *script =
        (struct script_state){.group = group, .closure = closure, .is_run = spawn->report == REPORT_OUTCOME};
    list_init(&script->free_events);
    list_init(&script->released_posts);
    list_init(&script->own_ports);
    spawn->runtime = &lua_runtime;
    spawn->context = script;
    int error = isolate_spawn(parent, spawn, out, fault);
    if (error) {
        closure_refuse(closure);
        script_free(script);
    }
    return error;
}

static int launch(struct actor *parent, const struct isolate_code *code, struct spawn *spawn,
                  struct spawned *out, struct fault *fault) {
    struct script_group *group;
    int error = group_new(parent->broker, code->path, code->source, code->source_size, &group, fault);
    return error ? error : runtime_spawn(parent, group, NULL, spawn, out, fault);
}

const struct launcher script_launcher = {.runtime_name = "lua", .launch = launch, .check = source_check};
