/* What a caller does with a ticket: it waits for the result, reads a stream's parts, or cancels the call. */
#include "client/lib/session/io.h"
#include "client/lib/session/streams.h"

#include <inttypes.h>

static bool has_stream_message(const iso_client *client) {
    return tickets_find(&client->tickets, client->awaited_stream)->first;
}

static int next_of_stream(iso_client *client, struct ticket_slot *stream, iso_message **out) {
    client->awaited_stream = stream->ticket;
    int status = stream->first ? 0 : io_wait_until(client, has_stream_message, fixed_limit(DEADLINE_NEVER));
    if (!stream->first) {
        client->undelivered = false;
        return status;
    }
    iso_message *message = io_take_from_stream(client, stream);
    bool is_part = message->kind == ISO_PART;
    status = io_return_result(client, message, out);
    return is_part ? ISO_GOT_PART : status;
}

int iso_stream_next(iso_client *client, iso_ticket ticket, iso_message **out) {
    if (out)
        *out = NULL;
    if (connection_is_inherited(client->connection))
        return client_fail_unusable(client);
    struct ticket_slot *slot = tickets_find(&client->tickets, ticket);
    if (slot)
        return slot->is_stream ? next_of_stream(client, slot, out)
                               : io_wait_for_result(client, ticket, fixed_limit(DEADLINE_NEVER), out);
    iso_message *result = inbox_take_result(&client->inbox, ticket);
    if (!result)
        return client_fail(
            client, ISO_E_INVALID,
            "ticket %" PRIu64 " is not in flight; iso_receive or iso_wait may have taken its end", ticket);
    io_update_throttle(client);
    return io_return_result(client, result, out);
}

int iso_wait(iso_client *client, iso_ticket ticket, iso_message **reply) {
    int status;
    while ((status = iso_stream_next(client, ticket, reply)) == ISO_GOT_PART)
        iso_message_free(reply ? *reply : NULL);
    return status;
}

int iso_cancel(iso_client *client, iso_ticket ticket) {
    if (connection_is_inherited(client->connection))
        return client_fail_unusable(client);
    const struct ticket_slot *slot = tickets_find(&client->tickets, ticket);
    if (!slot || slot->has_ended || client->connection_error.code)
        return 0;
    if (!slot->is_call)
        return client_fail(client, ISO_E_INVALID, "only a call can be cancelled, and this is a request");
    size_t start = frame_begin(&client->output.bytes, FRAME_CANCEL, ticket);
    if (!output_end_frame(&client->output, start, NULL, 0))
        return client_no_memory(client);
    return io_drain(client, io_default_limit(client));
}
