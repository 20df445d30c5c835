#include "client/lib/session/client.h"

#include "client/lib/session/served_calls.h"
#include "proto/validate.h"

#include <inttypes.h>

struct fault *thread_fault(void) {
    static _Thread_local struct fault fault;
    return &fault;
}

struct fault *client_reset_error(iso_client *client) {
    iso_message_free(client->error_result);
    client->error_result = NULL;
    client->undelivered = true; /* a caller that has sent something resets this */
    return &client->fault;
}

int client_fail_with(iso_client *client, const struct fault *fault) {
    *client_reset_error(client) = *fault;
    return fault->code;
}

int client_fail_with_result(iso_client *client, iso_message *result) {
    client_reset_error(client);
    client->error_result = result;
    client->undelivered = result->undelivered;
    return result->status;
}

int client_fail_unusable(iso_client *client) {
    if (connection_is_inherited(client->connection))
        return client_fail(client, ISO_E_DISCONNECTED,
                           "this client belongs to the parent process; connect again after a fork");
    return client_fail_with(client,
                            client->reconnect.phase ? &client->reconnect.cause : &client->connection_error);
}

int iso_connection_status(iso_client *client) {
    const struct reconnect *reconnect = &client->reconnect;
    if (!connection_is_inherited(client->connection) && reconnect->phase && reconnect->refusal.code)
        return client_fail_with(client, &reconnect->refusal);
    bool is_lost =
        connection_is_inherited(client->connection) || client->connection_error.code || reconnect->phase;
    return is_lost ? client_fail_unusable(client) : 0;
}

int client_fail_too_large(iso_client *client, size_t size) {
    return client_fail(client, ISO_E_TOO_LARGE,
                       "the message is %zu bytes, and the daemon's message_size is %" PRIu64
                       "; send it in parts, or raise that limit",
                       size, client->info.message_size);
}

int client_validate_message(iso_client *client, const void *msgpack, size_t size) {
    struct fault fault;
    int status = client_check_message(client, msgpack, size);
    if (!status && validate_message(msgpack, size, &fault))
        return client_fail_with(client, &fault);
    return status;
}

int client_validate_answer(iso_client *client, const void *msgpack, size_t size) {
    if (!local_numbers_exist())
        return client_validate_message(client, msgpack, size);
    struct fault fault;
    int status = client_check_message(client, msgpack, size);
    if (!status && validate_message_with_descriptors(msgpack, size, &fault))
        return client_fail_with(client, &fault);
    return status;
}

const char *iso_strerror(int code) {
    return error_name(code);
}

const char *iso_last_error(const iso_client *client) {
    if (!client)
        return thread_fault()->text;
    return client->error_result ? client->error_result->text : client->fault.text;
}

const void *iso_last_error_data(const iso_client *client, size_t *size) {
    if (client && client->error_result)
        return iso_message_data(client->error_result, size);
    if (size)
        *size = 0;
    return NULL;
}

const char *iso_last_error_name(const iso_client *client) {
    return client && client->error_result ? iso_message_error_name(client->error_result) : NULL;
}

bool iso_last_error_delivered(const iso_client *client) {
    return client && !client->undelivered;
}

void client_drop_connection(iso_client *client, const char *why) {
    if (client->connection_error.code)
        return;
    fault_format(&client->connection_error, ISO_E_DISCONNECTED,
                 "the connection to the daemon at %s is lost: %s", client->address.sun_path, why);
    output_deinit(&client->output);
    inbox_drop_jobs(&client->inbox);
    served_calls_on_loss(client);
    transport_shutdown(&client->connection->transport);
}

void client_drop_with_result(iso_client *client, iso_message *result) {
    client_drop_connection(client, result->text);
    /* Before `hello` succeeds, keep the daemon's own code, such as `denied`, as the error of connecting. */
    if (!client->info.id)
        fault_format(&client->connection_error, result->status, "%s", result->text);
    iso_message_free(result);
}

static int timeout_from(const iso_message *hello, const char *key) {
    int64_t milliseconds = (int64_t)result_get_number(hello, key);
    return milliseconds < 0 || milliseconds > INT_MAX ? ISO_FOREVER : (int)milliseconds;
}

void client_apply_hello(iso_client *client, iso_message *hello) {
    client->info = (iso_connection_info){
        .id = result_get_number(hello, "id"),
        .socket_path = client->address.sun_path,
        .message_size = result_get_number(hello, "message_size"),
        .mailbox_size = result_get_number(hello, "mailbox_size"),
        .window = result_get_number(hello, "window"),
        .send_timeout_ms = timeout_from(hello, "send_timeout_ms"),
        .call_timeout_ms = timeout_from(hello, "call_timeout_ms"),
    };
    /* Without memory for the promise, the daemon takes every call for started, which is safe. */
    client->reports_starts =
        result_get_flag(hello, "report_starts") && deliveries_queue_start(&client->output, 0);
    iso_message_free(hello);
    client->flow.window = client->info.window;
    /* The limit is not message_size, which a reload of the daemon may raise. No daemon sends 2 GiB, and the
     * size of a longer frame's allocation could wrap on a 32-bit system. */
    client->input.max_frame_size = INT32_MAX;
}
