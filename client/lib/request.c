#include "client/lib/request.h"

struct buffer *params_add(struct params *params, const char *key) {
    if (!params->bytes.size)
        write_map(&params->bytes, 0);
    if (!params->bytes.failed)
        params->bytes.data[0]++; /* a short map's count is in its first byte */
    write_text(&params->bytes, key);
    return &params->bytes;
}

void params_add_text(struct params *params, const char *key, const char *text) {
    if (text)
        write_text(params_add(params, key), text);
}

void params_add_uint(struct params *params, const char *key, uint64_t value) {
    if (value)
        write_uint(params_add(params, key), value);
}

static int64_t request_deadline(const iso_client *client, int timeout_ms) {
    return timeout_ms == ISO_DEFAULT ? deadline_after(client->info.call_timeout_ms, PATIENCE_MS)
                                     : deadline_after(timeout_ms, 0);
}

static int prepare(iso_client *client, const char *method, size_t size, int timeout_ms) {
    int status = client_check(client, timeout_ms);
    if (status)
        return status;
    if (!method || strlen(method) > LONGEST_NAME / 2)
        return client_fail(client, ISO_E_INVALID, "the method's name is missing or too long");
    /* Params may hold a whole message, and some keys beside it. */
    if (size > client->info.message_size + FRAME_ENVELOPE_LIMIT / 2)
        return client_fail_too_large(client, size);
    return pump_make_room(client, request_deadline(client, timeout_ms));
}

static int queue(iso_client *client, uint64_t id, const char *method, const void *params, size_t size) {
    size_t start = output_begin_request(&client->output, id, method);
    if (!params || !size) {
        write_nil(&client->output.bytes);
        size = 0;
    }
    return output_end_frame(&client->output, start, params, size) ? 0 : client_no_memory(client);
}

static int exchange(iso_client *client, const char *method, const void *params, size_t size, int timeout_ms,
                    iso_message **out) {
    uint64_t id = client_next_id(client);
    int status = prepare(client, method, size, timeout_ms);
    if (!status)
        status = queue(client, id, method, params, size);
    return status ? status : pump_await(client, id, request_deadline(client, timeout_ms), out);
}

int request_run(iso_client *client, const char *method, struct params *params, int timeout_ms,
                iso_message **out) {
    struct buffer *bytes = &params->bytes;
    int status = bytes->failed ? client_no_memory(client)
                               : exchange(client, method, bytes->data, bytes->size, timeout_ms, out);
    buffer_deinit(bytes);
    return status;
}

int request_number(iso_client *client, const char *method, struct params *params, int timeout_ms,
                   uint64_t *out) {
    iso_message *result = NULL;
    int status = request_run(client, method, params, timeout_ms, &result);
    if (out)
        *out = result ? result_as_number(result) : 0;
    iso_message_free(result);
    return status;
}

static int refuse_own_method(iso_client *client, const char *method) {
    if (method && (strcmp(method, "hello") == 0 || strcmp(method, "throttle") == 0))
        return client_fail(client, ISO_E_INVALID, "the library sends %s itself", method);
    return 0;
}

int iso_request(iso_client *client, const char *method, const void *params, size_t size, int timeout_ms,
                iso_message **result) {
    if (result)
        *result = NULL;
    int status = refuse_own_method(client, method);
    return status ? status : exchange(client, method, params, size, timeout_ms, result);
}

int iso_request_start(iso_client *client, const char *method, const void *params, size_t size, int timeout_ms,
                      iso_ticket *out) {
    *out = 0;
    int status = refuse_own_method(client, method);
    if (!status)
        status = prepare(client, method, size, timeout_ms);
    if (status)
        return status;
    int64_t deadline = request_deadline(client, timeout_ms);
    iso_ticket ticket = tickets_add(&client->tickets, deadline);
    status = ticket ? queue(client, ticket, method, params, size) : client_no_memory(client);
    return pump_launch(client, ticket, status, deadline, out);
}
