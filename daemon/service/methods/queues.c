/* The methods for durable queues and their jobs. */
#include "daemon/queue/enqueue.h"
#include "daemon/queue/job_commands.h"
#include "daemon/queue/queue_capture.h"
#include "daemon/queue/queue_commands.h"
#include "daemon/service/access/access.h"
#include "daemon/service/methods/methods.h"

#include <inttypes.h>

static int read_attempts(const struct token *param, uint64_t *attempts, struct fault *fault) {
    if (!param_is_given(param))
        return 0;
    struct reader reader = reader_of(param->bytes, param->size);
    struct token token;
    reader_next(&reader, &token);
    if (token_equals(&token, "forever"))
        *attempts = ATTEMPTS_FOREVER;
    else if (token.type == TOKEN_UINT && token.uint && token.uint <= MOST_ATTEMPTS)
        *attempts = token.uint;
    else
        return fault_set(fault, ISO_E_INVALID, "a queue's attempts must be from 1 to %d, or \"forever\"",
                         MOST_ATTEMPTS);
    return 0;
}

static int read_time(const struct token *param, const char *key, uint64_t *milliseconds,
                     struct fault *fault) {
    if (!param_is_given(param))
        return 0;
    *milliseconds = param->uint;
    if (*milliseconds > LONGEST_QUEUE_TIME_MS)
        return fault_set(fault, ISO_E_INVALID, "a queue's %s must be from 0 to 100 years", key);
    return 0;
}

static int read_settings(const union params *params, struct queue_settings *out, struct fault *fault) {
    *out = DEFAULT_QUEUE_SETTINGS;
    out->is_ordered = param_flag(&params->ordered, false);
    if (param_is_given(&params->max_size))
        out->max_size = params->max_size.uint;
    if (!out->max_size || out->max_size > INT64_MAX)
        return fault_set(fault, ISO_E_INVALID, "a queue's max_size must be from 1 to %" PRId64 " bytes",
                         INT64_MAX);
    bool is_invalid = read_attempts(&params->attempts, &out->attempts, fault) ||
                      read_time(&params->backoff_ms, "backoff", &out->backoff_ms, fault) ||
                      read_time(&params->timeout_ms, "timeout", &out->timeout_ms, fault) ||
                      read_time(&params->keep_ms, "keep", &out->keep_ms, fault);
    return is_invalid ? ISO_E_INVALID : 0;
}

static int read_capture(const struct token *param, struct buffer *list, struct fault *fault) {
    if (!param_is_given(param))
        return 0;
    struct reader reader = reader_of(param->bytes, param->size);
    struct token array, item;
    bool has_type = reader_expect(&reader, &array, TOKEN_ARRAY);
    for (uint32_t index = 0; has_type && index < array.size; index++) {
        struct fault cause;
        if ((has_type = reader_expect(&reader, &item, TOKEN_STR)) &&
            capture_list_add(list, (const char *)item.bytes, item.size, &cause))
            return fault_set(fault, cause.code, "capture: %s", cause.text);
    }
    return has_type
               ? 0
               : fault_set(fault, ISO_E_INVALID,
                           "a queue's capture must be an array of names or patterns, such as [\"site.*\"]");
}

static int create_queue(struct invocation *invocation) {
    const struct token *name = &invocation->params.name;
    struct queue_settings settings;
    scoped_buffer capture = {0};
    int error = read_settings(&invocation->params, &settings, invocation->fault);
    if (!error)
        error = read_capture(&invocation->params.capture, &capture, invocation->fault);
    return error ? error
                 : queue_create(invocation->caller, (const char *)name->bytes, name->size, &settings,
                                capture_list_text(&capture), &invocation->pending, invocation->fault);
}

static int delete_queue(struct invocation *invocation) {
    const struct token *name = &invocation->params.name;
    return queue_delete(invocation->caller, (const char *)name->bytes, name->size,
                        param_flag(&invocation->params.force, false), &invocation->pending,
                        invocation->fault);
}

static int enqueue(struct invocation *invocation) {
    const union params *params = &invocation->params;
    struct enqueue wanted = {.name = (const char *)params->name.bytes,
                             .name_size = params->name.size,
                             .value = param_message(&params->message),
                             .key = (const char *)params->key.bytes,
                             .key_size = params->key.size,
                             .delay_ms = params->delay_ms.uint,
                             .waits = param_flag(&params->wait, false)};
    return queue_enqueue(invocation->caller, &wanted, &invocation->pending, invocation->fault);
}

static struct job_viewer viewer_of(struct invocation *invocation) {
    return (struct job_viewer){access_is_administrator(invocation->caller), access_may_send};
}

static int describe_job(struct invocation *invocation) {
    struct job_viewer viewer = viewer_of(invocation);
    return job_query(invocation->caller, invocation->params.id.uint,
                     param_timeout(&invocation->params.wait_ms, 0), &viewer, &invocation->pending,
                     invocation->fault);
}

static int command_job(struct invocation *invocation, enum job_command command) {
    struct job_viewer viewer = viewer_of(invocation);
    return job_command(invocation->caller, invocation->params.id.uint, command, &viewer, &invocation->pending,
                       invocation->fault);
}

static int cancel_job(struct invocation *invocation) {
    return command_job(invocation, JOB_CANCEL);
}

static int retry_job(struct invocation *invocation) {
    return command_job(invocation, JOB_RETRY);
}

static int delete_job(struct invocation *invocation) {
    return command_job(invocation, JOB_DELETE);
}

const struct method queue_methods[] = {
    {{"queue_create", PARAM(name),
      PARAM(attempts) | PARAM(backoff_ms) | PARAM(timeout_ms) | PARAM(ordered) | PARAM(max_size) |
          PARAM(keep_ms) | PARAM(capture)},
     create_queue,
     NEED_ADMIN},
    {{"queue_delete", PARAM(name), PARAM(force)}, delete_queue, NEED_ADMIN},
    {{"enqueue", PARAM(name), PARAM(message) | PARAM(key) | PARAM(delay_ms) | PARAM(wait)},
     enqueue,
     NEED_SEND},
    {{"job", PARAM(id), PARAM(wait_ms)}, describe_job, NEED_ANY_RULE},
    {{"job_cancel", PARAM(id), 0}, cancel_job, NEED_ANY_RULE},
    {{"job_retry", PARAM(id), 0}, retry_job, NEED_ADMIN},
    {{"job_delete", PARAM(id), 0}, delete_job, NEED_ADMIN},
    {.invoke = NULL},
};
