#include "client/lib/session/streams.h"

static void queue_message(iso_client *client, struct ticket_slot *stream, iso_message *message) {
    message->next_of_stream = NULL;
    *(stream->first ? &stream->last->next_of_stream : &stream->first) = message;
    stream->last = message;
    inbox_push(&client->inbox, message);
}

void streams_on_part(iso_client *client, iso_message *part) {
    struct ticket_slot *stream = tickets_find(&client->tickets, part->id);
    if (!stream || !stream->is_stream || stream->has_ended) {
        iso_message_free(part);
        return;
    }
    stream->has_begun = true;
    if (stream->has_default_timeout)
        stream->deadline = DEADLINE_NEVER;
    queue_message(client, stream, part);
}

void streams_on_begin(iso_client *client, iso_message *frame) {
    struct ticket_slot *stream = tickets_find(&client->tickets, frame->id);
    if (stream)
        stream->has_begun = true;
    iso_message_free(frame);
}

void streams_on_result(iso_client *client, struct ticket_slot *stream, iso_message *result) {
    result->is_stream = stream->has_begun;
    stream->has_ended = true;
    stream->deadline = DEADLINE_NEVER;
    queue_message(client, stream, result);
}

/* Without the Read frame the callee could wait for ever, so a lack of memory ends the connection instead. */
static void queue_read(iso_client *client, struct ticket_slot *stream) {
    if (stream->taken && !stream->has_ended && !client->connection_error.code) {
        size_t start = frame_begin(&client->output.bytes, FRAME_READ, stream->ticket);
        write_uint(&client->output.bytes, stream->taken);
        if (!output_end_frame(&client->output, start, NULL, 0))
            client_drop_connection(client, "out of memory");
    }
    stream->taken = 0;
}

static void remember_drained(iso_client *client, struct ticket_slot *stream) {
    struct buffer *drained = &client->drained_streams;
    if (!buffer_reserve(drained, sizeof stream->ticket)) {
        queue_read(client, stream);
        return;
    }
    buffer_append(drained, &stream->ticket, sizeof stream->ticket);
    stream->is_listed_as_drained = true;
}

iso_message *streams_take(iso_client *client, struct ticket_slot *stream) {
    iso_message *message = inbox_take(&client->inbox, stream->first);
    stream->first = message->next_of_stream;
    message->next_of_stream = NULL;
    if (message->kind == ISO_RESULT) {
        tickets_remove(&client->tickets, stream->ticket);
        return message;
    }
    stream->taken += message->size + PART_OVERHEAD;
    if (message->descriptors)
        stream->taken += message->descriptors->count * PART_DESCRIPTOR_COST;
    if (stream->taken >= STREAM_READ_STEP)
        queue_read(client, stream);
    else if (!stream->first && !stream->is_listed_as_drained)
        remember_drained(client, stream);
    return message;
}

void streams_queue_reads(iso_client *client) {
    struct buffer *drained = &client->drained_streams;
    for (size_t at = 0; at < drained->size; at += sizeof(iso_ticket)) {
        iso_ticket ticket;
        memcpy(&ticket, drained->data + at, sizeof ticket);
        struct ticket_slot *stream = tickets_find(&client->tickets, ticket);
        if (!stream)
            continue;
        stream->is_listed_as_drained = false;
        if (!stream->first)
            queue_read(client, stream);
    }
    buffer_truncate(drained, 0);
}

void streams_forget_ticket(iso_client *client, iso_ticket ticket) {
    struct ticket_slot *stream = tickets_find(&client->tickets, ticket);
    if (!stream)
        iso_message_free(inbox_take_result(&client->inbox, ticket));
    for (iso_message *at = stream ? stream->first : NULL, *next; at; at = next) {
        next = at->next_of_stream;
        iso_message_free(inbox_take(&client->inbox, at));
    }
    tickets_remove(&client->tickets, ticket);
}
