/* What a script can do with a queue's jobs: enqueue one, wait for it, cancel it, and ask which it handles. */
#include "daemon/lua/api/functions.h"
#include "daemon/lua/codec/arguments.h"
#include "daemon/lua/event/event.h"
#include "daemon/queue/enqueue.h"
#include "daemon/queue/job_commands.h"
#include "daemon/queue/outcome.h"

/* An error of the daemon's own starts with the function's name, whatever its code. */
static struct request *result_or_raise(lua_State *L, const char *function) {
    struct request *request = event_result(L);
    struct fault fault;
    if (!request->error)
        return request;
    request_explain(request, &fault);
    raise_fault(L, function, &fault);
}

static uint64_t expect_job_id(lua_State *L, const char *function) {
    lua_Integer id = expect_integer(L, 1, function, "argument 1 (id)");
    if (id < 1)
        error_raise(L, ISO_E_INVALID, "%s: argument 1 (id) must be a job's id, which is above 0", function);
    return (uint64_t)id;
}

static void read_enqueue_options(lua_State *L, struct enqueue *job) {
    static const char *const keys[] = {"key", "delay", NULL};
    if (!expect_options(L, 3, "iso.enqueue", "argument 3 (options)", keys))
        return;
    if (push_option(L, 3, "key"))
        job->key = expect_string(L, -1, "iso.enqueue", "option 'key'", &job->key_size);
    if (!push_option(L, 3, "delay"))
        return;
    lua_Number delay = expect_number(L, -1, "iso.enqueue", "option 'delay'");
    if (!(delay >= 0 && delay <= (lua_Number)LONGEST_QUEUE_TIME_MS))
        error_raise(L, ISO_E_INVALID, "iso.enqueue: option 'delay' must be from 0 ms to 100 years, not %g",
                    delay);
    job->delay_ms = (uint64_t)expect_timeout(L, -1, "iso.enqueue", "option 'delay'", 0);
}

static int finish_enqueue(lua_State *L, CONTINUATION_ARGS) {
    codec_decode(L, request_value(result_or_raise(L, "iso.enqueue")));
    return 1;
}

int jobs_enqueue(lua_State *L) {
    struct enqueue job = {0};
    job.name = expect_string(L, 1, "iso.enqueue", "argument 1 (name)", &job.name_size);
    lua_settop(L, 3);
    read_enqueue_options(L, &job);
    event_check_can_suspend(L, "iso.enqueue");
    job.value = codec_encode(L, 2, "iso.enqueue: the message");
    struct request *request;
    struct fault fault;
    if (queue_enqueue(script_actor(L), &job, &request, &fault))
        raise_fault(L, "iso.enqueue", &fault);
    return event_await(L, request, finish_enqueue);
}

static int decode_result(lua_State *L, struct value result) {
    codec_decode(L, result);
    return 1;
}

static int finish_wait(lua_State *L, CONTINUATION_ARGS) {
    struct job_outcome outcome;
    job_read_outcome(result_or_raise(L, "iso.wait_job"), &outcome);
    if (!outcome.error)
        return codec_decode_or_raise(L, decode_result, outcome.result, "iso.wait_job", "a result");
    lua_pushfstring(L, "iso.wait_job: %s", outcome.text);
    error_wrap(L, outcome.error);
    return lua_error(L);
}

int jobs_wait(lua_State *L) {
    uint64_t id = expect_job_id(L, "iso.wait_job");
    int64_t timeout_ms = expect_timeout(L, 2, "iso.wait_job", "argument 2 (timeout)", TIMEOUT_FOREVER);
    event_check_can_suspend(L, "iso.wait_job");
    struct request *request;
    struct fault fault;
    if (job_query(script_actor(L), id, timeout_ms, NULL, &request, &fault))
        raise_fault(L, "iso.wait_job", &fault);
    return event_await(L, request, finish_wait);
}

static int finish_cancel(lua_State *L, CONTINUATION_ARGS) {
    result_or_raise(L, "iso.cancel_job");
    return 0;
}

int jobs_cancel(lua_State *L) {
    uint64_t id = expect_job_id(L, "iso.cancel_job");
    event_check_can_suspend(L, "iso.cancel_job");
    struct request *request;
    struct fault fault;
    if (job_command(script_actor(L), id, JOB_CANCEL, NULL, &request, &fault))
        raise_fault(L, "iso.cancel_job", &fault);
    return event_await(L, request, finish_cancel);
}

int jobs_current(lua_State *L) {
    const struct script_event *event = event_of(L);
    if (!event->job_id) {
        lua_pushnil(L);
        return 1;
    }
    lua_pushinteger(L, (lua_Integer)event->job_id);
    lua_pushinteger(L, event->attempt);
    if (!event->is_captured)
        return 2;
    event_push_capturing_queue(L);
    return 3;
}
