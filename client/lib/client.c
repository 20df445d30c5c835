#include "client/lib/client.h"

#include "proto/validate.h"

#include <inttypes.h>

struct fault *thread_fault(void) {
    static _Thread_local struct fault fault;
    return &fault;
}

struct fault *client_new_fault(iso_client *client) {
    iso_message_free(client->failure);
    client->failure = NULL;
    client->undelivered = true; /* until a caller that has sent something says otherwise */
    return &client->fault;
}

int client_fail_with(iso_client *client, const struct fault *fault) {
    *client_new_fault(client) = *fault;
    return fault->code;
}

int client_fail_with_result(iso_client *client, iso_message *result) {
    client_new_fault(client);
    client->failure = result;
    client->undelivered = result->undelivered;
    return result->status;
}

int client_fail_unusable(iso_client *client) {
    if (link_is_inherited(client->link))
        return client_fail(client, ISO_E_DISCONNECTED,
                           "this client belongs to the parent process; connect again after a fork");
    return client_fail_with(client, client->reconnect.phase ? &client->reconnect.cause : &client->lost);
}

int client_revive(iso_client *client) {
    bool revived = client->reconnect.enabled && !link_is_inherited(client->link) && reconnect_try(client);
    return revived ? 0 : client_fail_unusable(client);
}

int iso_connection_status(iso_client *client) {
    const struct reconnect *reconnect = &client->reconnect;
    if (!link_is_inherited(client->link) && reconnect->phase && reconnect->refusal.code)
        return client_fail_with(client, &reconnect->refusal);
    bool is_lost = link_is_inherited(client->link) || client->lost.code || reconnect->phase;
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

const char *iso_strerror(int code) {
    return error_name(code);
}

const char *iso_last_error(const iso_client *client) {
    if (!client)
        return thread_fault()->text;
    return client->failure ? client->failure->text : client->fault.text;
}

const void *iso_last_error_data(const iso_client *client, size_t *size) {
    if (client && client->failure)
        return iso_message_data(client->failure, size);
    if (size)
        *size = 0;
    return NULL;
}

bool iso_last_error_delivered(const iso_client *client) {
    return client && !client->undelivered;
}
