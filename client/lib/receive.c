/* Receiving, in a loop of the library's or of the program's, and answering calls. */
#include "client/lib/pump.h"
#include "proto/utf8.h"

#include <poll.h>

static bool has_message(const iso_client *client) {
    return client->inbox.first;
}

/* Readies the descriptor for a sleep in the program's own loop. */
static void arm(iso_client *client) {
    transport_arm(&client->link->transport, pump_has_unsent(client));
}

static int wait_for_message(iso_client *client, int timeout_ms) {
    if (timeout_ms < ISO_DEFAULT)
        return client_check(client, timeout_ms);
    int64_t deadline = deadline_after(timeout_ms, 0);
    int status = pump_until(client, has_message, deadline);
    while (status == ISO_E_DISCONNECTED && client->reconnect.enabled) {
        if (has_message(client))
            return 0;
        status = reconnect_wait(client, deadline) ? pump_until(client, has_message, deadline) : ISO_E_TIMEOUT;
    }
    if (status != ISO_E_TIMEOUT)
        return status;
    arm(client);
    return client_fail(client, ISO_E_TIMEOUT, "no message came in time");
}

int iso_receive(iso_client *client, int timeout_ms, iso_message **out) {
    *out = NULL;
    if (link_is_inherited(client->link))
        return client_fail_unusable(client);
    if (!has_message(client))
        pump_take_frame(client); /* an error would come again below */
    int status = has_message(client) ? 0 : wait_for_message(client, timeout_ms);
    if (status)
        return status;
    *out = inbox_take(&client->inbox, NULL);
    if ((*out)->kind == ISO_RECONNECTED)
        client->reconnect.unreceived--;
    if (client->throttled)
        pump_adjust_throttle(client);
    return 0;
}

int iso_poll_descriptor(iso_client *client) {
    if (link_is_inherited(client->link))
        return client_fail_unusable(client);
    int descriptor = transport_descriptor(&client->link->transport);
    if (descriptor < 0)
        return client_fail(client, ISO_E_LIMIT, "cannot make a descriptor to poll: %s",
                           strerror(-descriptor));
    return descriptor;
}

short iso_poll_events(const iso_client *client) {
    (void)client;
    return POLLIN;
}

int iso_poll_timeout(iso_client *client) {
    if (link_is_inherited(client->link))
        return 0;
    pump_write(client);
    int taken = 1;
    while (taken > 0 && !has_message(client))
        taken = pump_take_frame(client);
    reconnect_note_loss(client);
    arm(client);
    if (has_message(client) || taken < 0)
        return 0;
    if (client->lost.code)
        return client->reconnect.enabled ? deadline_left(client->reconnect.next_attempt) : 0;
    return deadline_left(tickets_deadline(&client->tickets));
}

static int prepare_answer(iso_client *client, const iso_message *call) {
    int status = client_check(client, ISO_DEFAULT);
    if (status)
        return status;
    if (call->kind != ISO_CALL)
        return client_fail(client, ISO_E_INVALID, "this message is not a call, so it takes no reply");
    if (call->link != client->link && call->link && link_has_ended(call->link))
        return client_fail(
            client, ISO_E_DISCONNECTED,
            "this call came on a connection that has been lost since, so it has failed already");
    if (call->link != client->link)
        return client_fail(client, ISO_E_INVALID, "this call %s",
                           call->link ? "came to another client" : "has been answered already");
    return pump_make_room(client, pump_send_deadline(client));
}

static int send_answer(iso_client *client, const iso_message *call, size_t start, const void *value,
                       size_t size) {
    if (!output_end_frame(&client->output, start, value, size))
        return client_no_memory(client);
    /* The one part of a message that changes, and that no accessor reads. */
    message_settle((iso_message *)call);
    return pump_drain(client, pump_send_deadline(client));
}

int iso_reply(iso_client *client, const iso_message *call, const void *msgpack, size_t size) {
    int status = prepare_answer(client, call);
    if (!status)
        status = client_validate_message(client, msgpack, size);
    if (status)
        return status;
    size_t start = frame_begin(&client->output.bytes, FRAME_RESULT, call->id);
    write_nil(&client->output.bytes);
    return send_answer(client, call, start, msgpack, size);
}

int iso_reply_error(iso_client *client, const iso_message *call, const char *text, const void *data,
                    size_t size) {
    text = text ? text : "the callee failed";
    size_t text_size = strlen(text), total = text_size + (data ? size : 0);
    int status = prepare_answer(client, call);
    if (!status && data)
        status = client_validate_message(client, data, size);
    if (!status && total > client->info.message_size)
        status = client_fail_too_large(client, total);
    if (status)
        return status;

    struct buffer *out = &client->output.bytes;
    size_t start = frame_begin(out, FRAME_RESULT, call->id);
    write_map(out, data ? 2 : 1);
    write_text(out, "message");
    write_str(out, text, text_size);
    if (!out->failed) /* it may quote a file's name, or come from a locale */
        utf8_repair((char *)out->data + out->size - text_size, text_size);
    if (data) {
        write_text(out, "data");
        buffer_append(out, data, size);
    }
    write_nil(out);
    return send_answer(client, call, start, NULL, 0);
}
