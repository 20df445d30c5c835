/* Adding a job to a queue, waiting for it and cancelling it. A worker needs nothing from here. */
#include "client/lib/api/options.h"
#include "client/lib/api/request.h"

#include <inttypes.h>

enum { STOP_PAUSE_MS = 100 }; /* between the tries of an enqueue that is refused with ISO_E_CLOSED */

static bool has_unfinished_deliveries(const iso_client *client) {
    return atomic_load(&client->connection->references) > 1;
}

/* A daemon that is stopping ends a wait with ISO_E_CLOSED, because it needs the program to finish what it has
 * been sent. A client that reconnects, and has nothing to finish, waits for the connection to end instead. */
static int outlast_stop(iso_client *client, int64_t deadline) {
    if (!client->reconnect.enabled)
        return ISO_E_CLOSED;
    int status = io_wait_until(client, has_unfinished_deliveries, fixed_limit(deadline));
    return !status || status == ISO_E_TIMEOUT ? ISO_E_CLOSED : status;
}

/* ---- Enqueueing ---- */

struct enqueue_args {
    const char *name;
    const void *msgpack;
    size_t size;
    iso_enqueue_options options;
};

/* Fills in `enqueue->options`. The message is validated here, since a broken one would break the params. */
static int check_enqueue(iso_client *client, struct enqueue_args *enqueue, const iso_enqueue_options *given,
                         unsigned known_flags) {
    iso_enqueue_options *options = &enqueue->options;
    struct fault fault;
    if (options_copy(options, sizeof *options, SIZE_THROUGH(iso_enqueue_options, timeout_ms), given,
                     "ISO_ENQUEUE_OPTIONS_INIT", &fault))
        return client_fail_with(client, &fault);
    if (options->flags & ~known_flags)
        return client_fail(client, ISO_E_INVALID, "the flags 0x%x do not apply here",
                           options->flags & ~known_flags);
    if (!options->timeout_ms)
        options->timeout_ms = ISO_DEFAULT;
    return client_validate_message(client, enqueue->msgpack, enqueue->size);
}

static struct param_map enqueue_params(const struct enqueue_args *enqueue) {
    struct param_map params = {0};
    params_add_text(&params, "name", enqueue->name);
    params_add_text(&params, "key", enqueue->options.key);
    params_add_uint(&params, "delay_ms", enqueue->options.delay_ms);
    buffer_append(params_add(&params, "message"), enqueue->msgpack, enqueue->size);
    return params;
}

static int enqueue_once(iso_client *client, const struct enqueue_args *enqueue, int timeout_ms,
                        iso_message **result) {
    return timeout_ms == ISO_DEFAULT
               ? request_run_slow(client, "enqueue", enqueue_params(enqueue), 0, result)
               : request_run(client, "enqueue", enqueue_params(enqueue), timeout_ms, result);
}

/* Whether a restart of the daemon is the cause of `status`, and may be waited for. */
static bool is_restart(const iso_client *client, int status) {
    return client->reconnect.enabled &&
           (status == ISO_E_DISCONNECTED || (status == ISO_E_CLOSED && !has_unfinished_deliveries(client)));
}

/* Follows a first try that a restart has ended with `status`. The key makes it safe to send the job again.
 * The daemon that is stopping may be another node, so this does not wait long for the connection to end. */
static int enqueue_again(iso_client *client, const struct enqueue_args *enqueue, int status, int64_t deadline,
                         iso_message **result) {
    bool has_timeout = enqueue->options.timeout_ms != ISO_DEFAULT, is_undelivered = true;
    do {
        is_undelivered &= client->undelivered;
        if (status == ISO_E_CLOSED)
            outlast_stop(client, deadline_after(STOP_PAUSE_MS, 0));
        if (!io_wait_for_reconnect(client, deadline)) {
            status = iso_connection_status(client);
            break;
        }
        status = enqueue_once(client, enqueue, has_timeout ? deadline_left(deadline) : ISO_DEFAULT, result);
    } while (is_restart(client, status) && deadline_left(deadline));
    client->undelivered &= is_undelivered;
    return status;
}

int iso_enqueue(iso_client *client, const char *name, const void *msgpack, size_t size,
                const iso_enqueue_options *options, iso_job *out) {
    if (out)
        *out = 0;
    struct enqueue_args enqueue = {.name = name, .msgpack = msgpack, .size = size};
    int status = check_enqueue(client, &enqueue, options, 0);
    if (status)
        return status;
    int timeout_ms = enqueue.options.timeout_ms;
    int64_t deadline = deadline_after(timeout_ms, 0);
    iso_message *result = NULL;
    status = enqueue_once(client, &enqueue, timeout_ms, &result);
    if (enqueue.options.key && is_restart(client, status)) {
        if (timeout_ms == ISO_DEFAULT)
            deadline = deadline_after(client->info.call_timeout_ms, 0);
        status = enqueue_again(client, &enqueue, status, deadline, &result);
    }
    if (out && result)
        *out = result_as_number(result);
    iso_message_free(result);
    return status;
}

int iso_enqueue_start(iso_client *client, const char *name, const void *msgpack, size_t size,
                      const iso_enqueue_options *options, iso_ticket *out) {
    *out = 0;
    struct enqueue_args enqueue = {.name = name, .msgpack = msgpack, .size = size};
    int status = check_enqueue(client, &enqueue, options, ISO_MORE);
    if (status)
        return status;
    int timeout_ms = enqueue.options.timeout_ms == ISO_DEFAULT ? ISO_FOREVER : enqueue.options.timeout_ms;
    scoped_buffer params = enqueue_params(&enqueue).bytes;
    return params.failed ? client_no_memory(client)
                         : request_start(client, "enqueue", params.data, params.size, timeout_ms,
                                         enqueue.options.flags & ISO_MORE, out);
}

/* ---- Waiting and cancelling ---- */

static struct param_map job_params(iso_job job) {
    struct param_map params = {0};
    write_uint(params_add(&params, "id"), job);
    return params;
}

static int request_job(iso_client *client, iso_job job, int wait_ms, iso_message **description) {
    int64_t deadline = deadline_after(wait_ms, 0);
    struct param_map params = job_params(job);
    write_int(params_add(&params, "wait_ms"), wait_ms);
    int status = request_run_slow(client, "job", params, wait_ms, description);
    return status == ISO_E_CLOSED ? outlast_stop(client, deadline) : status;
}

static struct token get_text(const iso_message *description, const char *key) {
    struct reader value = result_find(description, key);
    struct token text;
    return reader_expect(&value, &text, TOKEN_STR) ? text : (struct token){0};
}

/* Takes ownership of a job's description, and turns it into the job's result or the client's last error. */
static int return_outcome(iso_client *client, iso_job job, iso_message *description, iso_message **result) {
    struct token state = get_text(description, "state"), error = get_text(description, "error");
    if (token_equals(&state, "done")) {
        struct reader value = result_find(description, "result");
        value = value.at ? value : reader_of("\xc0", 1); /* nil */
        description->data = value.at;
        description->size = (uint32_t)reader_left(&value);
        return io_return_result(client, description, result);
    }
    bool has_failed = token_equals(&state, "failed");
    if (has_failed && error.size) {
        result_make_failure(description, ISO_E_FAILED, &error);
        return client_fail_with_result(client, description);
    }
    int status = has_failed ? client_fail(client, ISO_E_FAILED, "job %" PRIu64 " has failed", job)
                 : token_equals(&state, "cancelled")
                     ? client_fail(client, ISO_E_FAILED, "job %" PRIu64 " was cancelled", job)
                     : client_fail(client, ISO_E_TIMEOUT, "job %" PRIu64 " has not ended yet", job);
    client->undelivered = false;
    iso_message_free(description);
    return status;
}

int iso_wait_job(iso_client *client, iso_job job, int timeout_ms, iso_message **result) {
    if (result)
        *result = NULL;
    if (timeout_ms < ISO_DEFAULT)
        return io_check_ready(client, timeout_ms);
    int64_t deadline = deadline_after(timeout_ms, 0);
    iso_message *description = NULL;
    int status = request_job(client, job, timeout_ms < 0 ? ISO_FOREVER : timeout_ms, &description);
    while (status == ISO_E_DISCONNECTED && client->reconnect.enabled && deadline_left(deadline)) {
        if (!io_wait_for_reconnect(client, deadline))
            return iso_connection_status(client);
        status = request_job(client, job, deadline_left(deadline), &description);
    }
    return status ? status : return_outcome(client, job, description, result);
}

int iso_cancel_job(iso_client *client, iso_job job) {
    return request_run_slow(client, "job_cancel", job_params(job), 0, NULL);
}
