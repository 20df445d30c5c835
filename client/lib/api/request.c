#include "client/lib/api/request.h"

static int64_t request_deadline(const iso_client *client, int timeout_ms) {
    return timeout_ms == ISO_DEFAULT ? deadline_after(client->info.call_timeout_ms, DAEMON_TIMEOUT_MS)
                                     : deadline_after(timeout_ms, 0);
}

/* This looks at the request itself, since a program may also join a pool through iso_request. */
static void notice_concurrency(iso_client *client, const char *method, const void *params, size_t size) {
    if (params && strcmp(method, "register") == 0 &&
        (map_get_number(params, size, "concurrency") || map_get_number(params, size, "default_concurrency")))
        deliveries_mark_bounded(&client->deliveries, map_get_number(params, size, "port"));
}

static int prepare_request(iso_client *client, const char *method, const void *params, size_t size,
                           int timeout_ms) {
    int status = io_check_ready(client, timeout_ms);
    if (status)
        return status;
    if (!method || strlen(method) > MAX_NAME_SIZE / 2)
        return client_fail(client, ISO_E_INVALID, "the method's name is missing or too long");
    /* Params may hold a whole message, and some keys beside it. */
    if (size > client->info.message_size + FRAME_ENVELOPE_LIMIT / 2)
        return client_fail_too_large(client, size);
    notice_concurrency(client, method, params, size);
    return io_write_full_batch(client, fixed_limit(request_deadline(client, timeout_ms)));
}

static int queue_request(iso_client *client, uint64_t id, const char *method, const void *params, size_t size,
                         int timeout_ms) {
    int status = prepare_request(client, method, params, size, timeout_ms);
    if (!status && !output_queue_request(&client->output, id, method, params, size))
        status = client_no_memory(client);
    return status;
}

static int send_and_wait(iso_client *client, const char *method, const void *params, size_t size,
                         int timeout_ms, iso_message **out) {
    uint64_t id = client_next_id(client);
    int status = queue_request(client, id, method, params, size, timeout_ms);
    return status ? status
                  : io_wait_for_result(client, id, fixed_limit(request_deadline(client, timeout_ms)), out);
}

int request_run(iso_client *client, const char *method, struct param_map params, int timeout_ms,
                iso_message **out) {
    struct buffer *bytes = &params.bytes;
    int status = bytes->failed ? client_no_memory(client)
                               : send_and_wait(client, method, bytes->data, bytes->size, timeout_ms, out);
    buffer_deinit(bytes);
    return status;
}

int request_run_slow(iso_client *client, const char *method, struct param_map params, int wait_ms,
                     iso_message **out) {
    struct buffer *bytes = &params.bytes;
    uint64_t id = client_next_id(client);
    int status = bytes->failed ? client_no_memory(client)
                               : queue_request(client, id, method, bytes->data, bytes->size, ISO_DEFAULT);
    if (!status)
        status = io_wait_for_slow_result(client, id, deadline_after(wait_ms, CALL_GRACE_MS), out);
    buffer_deinit(bytes);
    return status;
}

int request_number(iso_client *client, const char *method, struct param_map params, int timeout_ms,
                   uint64_t *out) {
    iso_message *result = NULL;
    int status = request_run(client, method, params, timeout_ms, &result);
    if (out)
        *out = result ? result_as_number(result) : 0;
    iso_message_free(result);
    return status;
}

static int reject_internal_method(iso_client *client, const char *method) {
    if (method && (strcmp(method, "hello") == 0 || strcmp(method, "throttle") == 0))
        return client_fail(client, ISO_E_INVALID, "the library sends %s itself", method);
    return 0;
}

int iso_request(iso_client *client, const char *method, const void *params, size_t size, int timeout_ms,
                iso_message **result) {
    if (result)
        *result = NULL;
    int status = reject_internal_method(client, method);
    return status ? status : send_and_wait(client, method, params, size, timeout_ms, result);
}

int request_start(iso_client *client, const char *method, const void *params, size_t size, int timeout_ms,
                  bool may_batch, iso_ticket *out) {
    int status = prepare_request(client, method, params, size, timeout_ms);
    if (status)
        return status;
    int64_t deadline = request_deadline(client, timeout_ms);
    iso_ticket ticket = tickets_add(&client->tickets, deadline);
    if (!ticket || !output_queue_request(&client->output, ticket, method, params, size))
        status = client_no_memory(client);
    if (status || !may_batch || client->output.borrowed_size)
        return io_send_ticket(client, ticket, status, deadline, out);
    *out = ticket;
    return 0;
}

int iso_request_start(iso_client *client, const char *method, const void *params, size_t size, int timeout_ms,
                      iso_ticket *out) {
    *out = 0;
    int status = reject_internal_method(client, method);
    return status ? status : request_start(client, method, params, size, timeout_ms, false, out);
}
