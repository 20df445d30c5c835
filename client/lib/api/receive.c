/* iso_receive, the functions for a program's own event loop, and replies. */
#include "client/lib/session/dispatch.h"
#include "client/lib/session/io.h"
#include "client/lib/session/reconnect.h"
#include "proto/utf8.h"

#include <poll.h>

static bool has_message(const iso_client *client) {
    return client->inbox.first;
}

static void arm_poll_descriptor(iso_client *client) {
    transport_arm(&client->connection->transport, io_has_unsent(client));
}

static int wait_for_message(iso_client *client, int timeout_ms) {
    if (timeout_ms < ISO_DEFAULT)
        return io_check_ready(client, timeout_ms);
    int64_t deadline = deadline_after(timeout_ms, 0);
    int status = io_wait_until(client, has_message, fixed_limit(deadline));
    while (status == ISO_E_DISCONNECTED && client->reconnect.enabled) {
        if (has_message(client))
            return 0;
        status = reconnect_wait(client, deadline) ? io_wait_until(client, has_message, fixed_limit(deadline))
                                                  : ISO_E_TIMEOUT;
    }
    if (status != ISO_E_TIMEOUT)
        return status;
    arm_poll_descriptor(client);
    return client_fail(client, ISO_E_TIMEOUT, "no message came in time");
}

/* The daemon sends a worker no more jobs than its concurrency. So the end of a job may wait in a batch only
 * if the port's next job is here already. It may never wait if the queue has a timeout, since that next job
 * may hang. */
static bool has_next_job(iso_client *client, const iso_message *job) {
    if (!has_message(client))
        dispatch_next_frame(client); /* an error would recur in the next iso_receive */
    const iso_message *next = client->inbox.first;
    return next && next->job && next->port == job->port;
}

int iso_receive(iso_client *client, int timeout_ms, iso_message **out) {
    *out = NULL;
    if (connection_is_inherited(client->connection))
        return client_fail_unusable(client);
    if (!has_message(client))
        dispatch_next_frame(client); /* an error would recur below */
    int status = has_message(client) ? 0 : wait_for_message(client, timeout_ms);
    if (status)
        return status;
    iso_message *message = *out = inbox_take(&client->inbox, NULL);
    if (message->connection == client->connection) {
        message->previous_id = client->deliveries.last_received;
        client->deliveries.last_received = message->id;
        if (message->job)
            message->is_urgent = message->is_timed || !has_next_job(client, message);
    } else if (message->kind == ISO_RECONNECTED) {
        client->reconnect.unread_gaps--;
    }
    connection_set_batching(client->connection, input_has_bytes(&client->input) || has_message(client));
    if (client->throttled)
        io_update_throttle(client);
    return 0;
}

int iso_unreceive(iso_client *client, iso_message *message) {
    if (connection_is_inherited(client->connection))
        return client_fail_unusable(client);
    if (!message->connection)
        return client_fail(client, ISO_E_INVALID, "only an unfinished post or call can be put back");
    if (connection_has_ended(message->connection))
        return client_fail(
            client, ISO_E_DISCONNECTED,
            "this message came on a connection that has been lost since, so it cannot go back");
    if (message->connection != client->connection || message->id != client->deliveries.last_received)
        return client_fail(client, ISO_E_INVALID,
                           "this is not the post or call that this client received last; put messages back "
                           "from the newest to the oldest");
    client->deliveries.last_received = message->previous_id;
    inbox_push_front(&client->inbox, message);
    return 0;
}

int iso_poll_descriptor(iso_client *client) {
    if (connection_is_inherited(client->connection))
        return client_fail_unusable(client);
    int descriptor = transport_poll_descriptor(&client->connection->transport);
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
    if (connection_is_inherited(client->connection))
        return 0;
    io_write(client);
    connection_set_batching(client->connection, false);
    int taken = 1;
    while (taken > 0 && !has_message(client))
        taken = dispatch_next_frame(client);
    reconnect_handle_loss(client);
    arm_poll_descriptor(client);
    if (has_message(client) || taken < 0)
        return 0;
    if (client->connection_error.code)
        return client->reconnect.enabled ? deadline_left(client->reconnect.next_attempt) : 0;
    return deadline_left(tickets_deadline(&client->tickets));
}

static int prepare_reply(iso_client *client, const iso_message *call) {
    int status = io_check_ready(client, ISO_DEFAULT);
    if (status)
        return status;
    if (call->kind != ISO_CALL)
        return client_fail(client, ISO_E_INVALID, "this message is not a call, so it takes no reply");
    if (call->connection != client->connection && call->connection && connection_has_ended(call->connection))
        return client_fail(
            client, ISO_E_DISCONNECTED,
            "this call came on a connection that has been lost since, so it has failed already");
    if (call->connection != client->connection)
        return client_fail(client, ISO_E_INVALID, "this call %s",
                           call->connection ? "came to another client" : "has been answered already");
    return io_write_full_batch(client, io_default_limit(client));
}

static int send_reply(iso_client *client, const iso_message *call, size_t start, const void *value,
                      size_t size) {
    if (!output_end_frame(&client->output, start, value, size))
        return message_refuse_answer(call, client_no_memory(client));
    /* The cast is safe: this changes only `connection`, which no accessor reads. */
    message_detach((iso_message *)call);
    return io_drain(client, io_default_limit(client));
}

/* A job's reply may join a batch of reports, unless it would then overtake what the program sent before. */
static bool batch_reply(iso_client *client, const iso_message *call, const void *msgpack, size_t size) {
    if (!call->job || call->is_urgent || !output_is_empty(&client->output) ||
        !connection_batch_reply(client->connection, call->id, msgpack, size))
        return false;
    message_detach((iso_message *)call);
    return true;
}

int iso_reply(iso_client *client, const iso_message *call, const void *msgpack, size_t size) {
    int status = prepare_reply(client, call);
    if (!status)
        status = client_validate_message(client, msgpack, size);
    if (status)
        return message_refuse_answer(call, status);
    if (batch_reply(client, call, msgpack, size))
        return 0;
    size_t start = frame_begin(&client->output.bytes, FRAME_RESULT, call->id);
    write_nil(&client->output.bytes);
    return send_reply(client, call, start, msgpack, size);
}

int iso_reply_error(iso_client *client, const iso_message *call, const char *text, const void *data,
                    size_t size) {
    text = text ? text : "the callee failed";
    size_t text_size = strlen(text), total = text_size + (data ? size : 0);
    int status = prepare_reply(client, call);
    if (!status && data)
        status = client_validate_message(client, data, size);
    if (!status && total > client->info.message_size)
        status = client_fail_too_large(client, total);
    if (status)
        return message_refuse_answer(call, status);

    struct buffer *out = &client->output.bytes;
    size_t start = frame_begin(out, FRAME_RESULT, call->id);
    write_map(out, data ? 2 : 1);
    write_text(out, "message");
    write_str(out, text, text_size);
    if (!out->failed) /* the text may quote a file name, or be in the locale's encoding */
        utf8_repair((char *)out->data + out->size - text_size, text_size);
    if (data) {
        write_text(out, "data");
        buffer_append(out, data, size);
    }
    write_nil(out);
    return send_reply(client, call, start, NULL, 0);
}
