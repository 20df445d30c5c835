/* iso.spawn, iso.spawn_file and iso.run, which start isolates, and iso.exit, which ends this one. */
#include "daemon/host/path.h"
#include "daemon/isolate/answer.h"
#include "daemon/isolate/end.h"
#include "daemon/lua/api/functions.h"
#include "daemon/lua/api/grants_option.h"
#include "daemon/lua/api/handle.h"
#include "daemon/lua/codec/arguments.h"
#include "daemon/lua/codec/closure.h"
#include "daemon/lua/event/event.h"
#include "daemon/lua/event/failure.h"
#include "daemon/lua/event/received_job.h"
#include "daemon/lua/launcher.h"
#include "daemon/lua/runtime/runtime.h"
#include "daemon/lua/vm/group.h"
#include "daemon/service/service.h"
#include "daemon/topic/publish.h"
#include "proto/units.h"

#include <limits.h>

static uint64_t expect_memory(lua_State *L, const char *function) {
    int is_whole = 0;
    lua_Integer bytes = lua_type(L, -1) == LUA_TNUMBER ? lua_tointegerx(L, -1, &is_whole) : 0;
    uint64_t size = is_whole && bytes > 0 ? (uint64_t)bytes : 0;
    struct fault fault;
    if (lua_type(L, -1) == LUA_TSTRING && units_parse_size(lua_tostring(L, -1), &size, &fault))
        size = 0;
    if (!size)
        error_raise(L, ISO_E_INVALID,
                    "%s: option 'memory' must be a number of bytes above 0, or a size such as \"16MiB\"",
                    function);
    return size;
}

/* Reads the options at index 3. The result points to a name and grants that it leaves on the stack. */
static struct spawn expect_spawn(lua_State *L, const char *function) {
    static const char *const keys[] = {"name",   "paused", "errors_are_fatal", "on_exit", "on_error",
                                       "memory", "linked", "grants",           NULL};
    struct spawn spawn = {.errors_are_fatal = true};
    lua_settop(L, 3);
    if (!expect_options(L, 3, function, "argument 3 (options)", keys))
        return spawn;
    read_boolean_option(L, 3, function, "paused", &spawn.paused);
    read_boolean_option(L, 3, function, "errors_are_fatal", &spawn.errors_are_fatal);
    read_boolean_option(L, 3, function, "linked", &spawn.linked);
    read_port_option(L, 3, function, "on_exit", &spawn.on_exit);
    read_port_option(L, 3, function, "on_error", &spawn.on_error);
    if (push_option(L, 3, "memory"))
        spawn.memory = expect_memory(L, function);
    if (push_option(L, 3, "grants"))
        spawn.grants = grants_option_expect(L, function);
    if (push_option(L, 3, "name"))
        spawn.name = expect_string(L, -1, function, "option 'name'", NULL);
    return spawn;
}

/* Pushes where the function at index 1 is defined, such as "counter.lua:12". */
static const char *push_default_name(lua_State *L) {
    lua_Debug function;
    lua_pushvalue(L, 1);
    lua_getinfo(L, ">S", &function);
    const char *file = function.source[0] == '@' ? path_file_name(function.source + 1) : function.short_src;
    if (function.linedefined <= 0)
        return lua_pushstring(L, file);
    return lua_pushfstring(L, "%s:%d", file, function.linedefined);
}

/* Spawns the closure that closure_pack has left on top of the stack. */
static struct spawned spawn_closure(lua_State *L, const char *function, struct spawn *spawn) {
    struct spawned spawned;
    struct fault fault;
    spawn->same_group = true;
    if (runtime_spawn(script_actor(L), group_retain(script_of(L)->group), closure_take(L, -1), spawn,
                      &spawned, &fault))
        raise_fault(L, function, &fault);
    return spawned;
}

int spawn_function(lua_State *L) {
    expect_function(L, 1, "iso.spawn", "argument 1 (fn)");
    struct spawn spawn = expect_spawn(L, "iso.spawn");
    if (!spawn.name)
        spawn.name = push_default_name(L);
    closure_pack(L, 1, "iso.spawn");
    spawn.message = codec_encode(L, 2, "iso.spawn: the message");
    struct spawned spawned = spawn_closure(L, "iso.spawn", &spawn);
    handle_push(L, &spawned.handle);
    return 1;
}

/* The child's handle is already on top of the stack. */
static int finish_file(lua_State *L, CONTINUATION_ARGS) {
    failure_raise_if_any(L, event_result(L), "iso.spawn_file");
    return 1;
}

int spawn_file(lua_State *L) {
    const char *function = "iso.spawn_file";
    size_t size;
    const char *given = expect_string(L, 1, function, "argument 1 (path)", &size);
    struct spawn spawn = expect_spawn(L, function);
    event_check_can_suspend(L, function);
    if (size == 0 || strlen(given) != size)
        error_raise(L, ISO_E_INVALID, "%s: argument 1 (path) is empty or has a NUL byte", function);
    char path[PATH_MAX];
    struct fault fault;
    if (group_resolve(script_of(L)->group, given, path, &fault) < 0)
        error_raise(L, fault.code, "%s: %s", function, fault.text);
    if (!spawn.name)
        spawn.name = path_file_name(path);
    spawn.report = REPORT_LOADED;
    spawn.message = codec_encode(L, 2, "iso.spawn_file: the message");

    const struct launcher *launcher = launcher_for(script_actor(L)->broker->service->launchers, path);
    const struct grants *grants = script_isolate(L)->grants;
    if (launcher != &script_launcher && !(grants && grants->admin))
        error_raise(L, ISO_E_DENIED, "%s: %.300s is a module, and loading one needs the grant admin",
                    function, path);
    struct spawned spawned;
    if (launcher->launch(script_actor(L), &(struct isolate_code){.path = path}, &spawn, &spawned, &fault))
        raise_fault(L, function, &fault);
    handle_push(L, &spawned.handle); /* can fail only for memory, which ends isolate and request */
    return event_await(L, spawned.request, finish_file);
}

static int finish_run(lua_State *L, CONTINUATION_ARGS) {
    failure_raise_if_any(L, event_result(L), "iso.run");
    return codec_decode_or_raise(L, codec_decode_list, request_value(event_result(L)), "iso.run", "a result");
}

int spawn_run(lua_State *L) {
    expect_function(L, 1, "iso.run", "argument 1 (fn)");
    event_check_can_suspend(L, "iso.run");
    int argument_count = lua_gettop(L) - 1;
    struct spawn spawn = {
        .name = push_default_name(L), .errors_are_fatal = true, .linked = true, .report = REPORT_OUTCOME};
    closure_pack(L, 1, "iso.run");
    spawn.message = codec_encode_list(L, 2, argument_count, "iso.run: the argument list");
    return event_await(L, spawn_closure(L, "iso.run", &spawn).request, finish_run);
}

int spawn_exit(lua_State *L) {
    struct isolate *isolate = script_isolate(L);
    if (isolate->store)
        event_check_can_suspend(L, "iso.exit");
    if (!lua_isnoneornil(L, 1) || !lua_isnoneornil(L, 2)) {
        struct send send = {.to = expect_address(L, 1, "iso.exit", "argument 1 (port)"),
                            .if_full = IF_FULL_OVERFLOW};
        send.value = codec_encode(L, 2, "iso.exit: the message");
        struct blocked_send *blocked;
        struct fault fault;
        int error = post_or_publish(script_actor(L), &send, POST_PLAIN, &blocked, &fault);
        /* The script's own mistakes raise. Any other refusal is counted and logged, and the isolate exits. */
        if (error == ISO_E_INVALID || error == ISO_E_TOO_LARGE)
            raise_fault(L, "iso.exit", &fault);
    }
    struct script_event *event = event_of(L);
    received_jobs_release_all(L);
    /* A post or a job that asked for the exit is finished. */
    if (event->message && event->message->call && event->message->call->job_id)
        job_complete_unanswered(L, &event->message->call);
    if (event->message && !event->message->call)
        event_finish_message(script_of(L), event);
    isolate_commit_writes(isolate);
    isolate_end(isolate, END_EXITED);
    if (isolate->is_ending)
        return event_halt(L);
    script_unwind(L);
}
