#include "daemon/lua/event/stream_reader.h"

#include "daemon/delivery/stream.h"
#include "daemon/lua/codec/codec.h"
#include "daemon/lua/event/event_call.h"
#include "daemon/lua/event/failure.h"
#include "daemon/lua/event/handler_scope.h"
#include "daemon/lua/vm/table_kind.h"

enum outcome { OUTCOME_PENDING, OUTCOME_REPLY, OUTCOME_ERROR, OUTCOME_CANCELLED };

/* The reader's user values: the reply or the error, and the scope that its `entry` is in. */
enum { OUTCOME_VALUE = 1, SCOPE_VALUE, VALUE_COUNT = SCOPE_VALUE };

/* The call counts as `awaited` only while an event waits for its
 * mail, since a stream that nobody reads can resume nothing, and must not keep the isolate alive. */
struct stream_reader {
    struct object object;
    struct request *call;        /* NULL unless the outcome is pending */
    struct script_event *waiter; /* the event that waits for the call's mail */
    struct message *part;        /* the one that is being decoded, which may raise */
    struct scoped_stream entry;
    size_t unreported_cost;
    enum outcome outcome;
    bool is_busy; /* an event is suspended in one of its methods */
};

static const struct object_class reader_class;

struct stream_reader *stream_reader_push(lua_State *L) {
    return object_new(L, &reader_class, sizeof(struct stream_reader), VALUE_COUNT);
}

void stream_reader_start(lua_State *L, struct stream_reader *reader, struct request *call) {
    reader->call = call;
    reader->entry.stream = call->stream;
    list_init(&reader->entry.link);
    call->tag = (uintptr_t)reader;
    script_actor(L)->awaited--;
}

/* This cancels the call, unless its result has come. */
static void finish_call(lua_State *L, struct stream_reader *reader, enum outcome outcome) {
    script_actor(L)->awaited += !reader->waiter;
    list_remove(&reader->entry.link);
    request_finish(reader->call);
    message_free(reader->part);
    reader->call = NULL;
    reader->waiter = NULL;
    reader->part = NULL;
    reader->outcome = outcome;
}

enum step stream_reader_deliver(struct script_state *script, struct request *call) {
    struct stream_reader *reader = pointer_of(call->tag);
    struct script_event *waiter = reader->waiter;
    reader->waiter = NULL;
    script->isolate->actor.awaited -= waiter != NULL;
    return event_run(script, waiter, NULL);
}

static void report_read(struct stream_reader *reader) {
    if (reader->unreported_cost)
        stream_report_read(reader->call, reader->unreported_cost);
    reader->unreported_cost = 0;
}

static int wait_for_mail(lua_State *L, struct stream_reader *reader, lua_KFunction then) {
    report_read(reader);
    reader->is_busy = true;
    reader->waiter = event_of(L);
    script_actor(L)->awaited++;
    return event_suspend(L, then);
}

/* In the functions below, the reader is at index 1. This one records whether a stop or a reload would wait
 * for the running event, and so must end the stream. */
static void note_who_reads(lua_State *L, struct stream_reader *reader) {
    struct handler_scope *scope = handler_scope_push(L);
    if (scope)
        handler_scope_add(scope, &reader->entry);
    else
        list_remove(&reader->entry.link);
    lua_setiuservalue(L, 1, SCOPE_VALUE);
    const struct request *call = event_call(L);
    bool serves_call = call && !call_was_answered(call);
    reader->call->stream->is_read_by_handler = serves_call ? !call_is_stream(call) : scope != NULL;
}

/* A stop or a reload that has ended the stream should not wait while a handler works through its parts. */
static bool is_cut_short(lua_State *L, const struct request *call) {
    const struct isolate *isolate = script_isolate(L);
    return call->is_taken && call->error == ISO_E_CLOSED && call->stream->is_read_by_handler &&
           (relaxed_load(&isolate->is_stopping) || relaxed_load(&isolate->reload_step) ||
            broker_is_stopping(isolate->actor.broker));
}

/* Returns false if no part is there now. */
static bool take_part(lua_State *L, struct stream_reader *reader) {
    note_who_reads(L, reader);
    message_free(reader->part);
    reader->part = is_cut_short(L, reader->call) ? NULL : stream_take_part(reader->call);
    if (!reader->part)
        return false;
    reader->unreported_cost += part_cost(message_value(reader->part));
    if (reader->unreported_cost >= STREAM_READ_STEP)
        report_read(reader);
    return true;
}

/* Pops the reply or the error. */
static void set_outcome(lua_State *L, struct stream_reader *reader, enum outcome outcome) {
    lua_setiuservalue(L, 1, OUTCOME_VALUE);
    finish_call(L, reader, outcome);
}

static void take_result(lua_State *L, struct stream_reader *reader, const char *function) {
    set_outcome(L, reader, event_push_result(L, reader->call, function) ? OUTCOME_REPLY : OUTCOME_ERROR);
}

static int return_outcome(lua_State *L, const struct stream_reader *reader) {
    if (reader->outcome == OUTCOME_CANCELLED)
        error_raise(L, ISO_E_CLOSED, "stream:result: the stream was cancelled before it ended");
    lua_getiuservalue(L, 1, OUTCOME_VALUE);
    return reader->outcome == OUTCOME_REPLY ? 1 : lua_error(L);
}

static int return_part(lua_State *L, struct stream_reader *reader) {
    if (!codec_try_decode(L, message_value(reader->part))) {
        struct fault fault;
        codec_explain_too_large(L, message_value(reader->part), "a part", &fault);
        lua_pushfstring(L, "iso.stream: %s", fault.text);
        error_wrap(L, fault.code);
        set_outcome(L, reader, OUTCOME_ERROR);
        return return_outcome(L, reader);
    }
    message_free(reader->part);
    reader->part = NULL;
    if (lua_isnil(L, -1)) /* which would end the loop */
        null_push(L);
    return 1;
}

static struct stream_reader *resume_reading(lua_State *L) {
    struct stream_reader *reader = lua_touserdata(L, 1);
    reader->is_busy = false;
    return reader;
}

static int continue_next(lua_State *L, CONTINUATION_ARGS) {
    struct stream_reader *reader = resume_reading(L);
    if (reader->call && take_part(L, reader))
        return return_part(L, reader);
    if (reader->call && !reader->call->is_taken)
        return wait_for_mail(L, reader, continue_next);
    if (reader->call)
        take_result(L, reader, "iso.stream");
    if (reader->outcome == OUTCOME_ERROR)
        return return_outcome(L, reader);
    lua_pushnil(L);
    return 1;
}

static int continue_result(lua_State *L, CONTINUATION_ARGS) {
    struct stream_reader *reader = resume_reading(L);
    while (reader->call && take_part(L, reader)) {
        if (event_has_run_long(L)) {
            reader->is_busy = true;
            return event_let_others_run(L, continue_result);
        }
    }
    if (reader->call && !reader->call->is_taken)
        return wait_for_mail(L, reader, continue_result);
    if (reader->call)
        take_result(L, reader, "iso.stream");
    return return_outcome(L, reader);
}

static struct stream_reader *begin_reading(lua_State *L, const char *function) {
    struct stream_reader *reader = object_expect(L, 1, &reader_class, function, "self");
    if (reader->is_busy)
        error_raise(L, ISO_E_INVALID, "%s: another event is waiting for this stream", function);
    event_check_can_suspend(L, function);
    lua_settop(L, 1);
    return reader;
}

static int read_next(lua_State *L) {
    struct stream_reader *reader = begin_reading(L, "stream:next");
    reader->is_busy = reader->call && event_has_run_long(L);
    return reader->is_busy ? event_let_others_run(L, continue_next) : continue_next(L, LUA_OK, 0);
}

static int read_result(lua_State *L) {
    begin_reading(L, "stream:result");
    return continue_result(L, LUA_OK, 0);
}

static int cancel(lua_State *L) {
    struct stream_reader *reader = object_expect(L, 1, &reader_class, "stream:cancel", "self");
    if (reader->waiter) {
        event_push(L, reader->waiter);
        event_queue(L, QUEUE_LAST);
    }
    if (reader->call)
        finish_call(L, reader, OUTCOME_CANCELLED);
    return 0;
}

static int collect(lua_State *L) {
    struct stream_reader *reader = lua_touserdata(L, 1);
    if (reader->call)
        finish_call(L, reader, OUTCOME_CANCELLED);
    return 0;
}

static const struct object_class reader_class = {
    .noun = "a stream",
    .metamethods =
        (const luaL_Reg[]){{"__call", read_next}, {"__close", cancel}, {"__gc", collect}, {NULL, NULL}},
    .methods = (const luaL_Reg[]){{"next", read_next}, {"result", read_result}, {"cancel", cancel}, {0}},
};

int stream_reader_return_loop(lua_State *L, CONTINUATION_ARGS) {
    lua_pushnil(L);
    lua_pushnil(L);
    lua_pushvalue(L, -3);
    return 4;
}

int stream_reader_return_loop_or_reply(lua_State *L, CONTINUATION_ARGS) {
    lua_copy(L, -1, 1);
    lua_settop(L, 1);
    struct stream_reader *reader = resume_reading(L);
    if (call_is_stream(reader->call))
        return stream_reader_return_loop(L, LUA_OK, 0);
    if (!reader->call->is_taken)
        return wait_for_mail(L, reader, stream_reader_return_loop_or_reply);
    take_result(L, reader, "iso.proxy");
    return return_outcome(L, reader);
}
