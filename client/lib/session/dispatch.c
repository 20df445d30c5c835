#include "client/lib/session/dispatch.h"

#include "client/lib/session/descriptors.h"
#include "client/lib/session/restore.h"
#include "client/lib/session/served_calls.h"
#include "client/lib/session/streams.h"

#include <errno.h>

static void on_share_memory_result(iso_client *client, iso_message *result) {
    if (!client->accepts_descriptors) /* no frame has announced the memfd */
        result->descriptors = transport_take_batch(&client->connection->transport);
    transport_map_rings(&client->connection->transport, result->descriptors,
                        result->status ? 0 : result_get_number(result, "ring_size"));
    iso_message_free(result);
    if (!client->connection->transport.shm.pair.memory)
        client->upgrade.state = UPGRADE_NONE;
    connection_write(client->connection, NULL,
                     0); /* sends the switch frame, even with nothing else to send */
}

static void on_switch_frame(iso_client *client, iso_message *frame) {
    iso_message_free(frame);
    client->upgrade.state = UPGRADE_NONE;
    input_clear(&client->input); /* the bytes after the switch frame are wake-ups */
    if (!transport_switch_input(&client->connection->transport))
        client_drop_connection(client, "it went over to shared memory unasked");
}

static void dispatch_result(iso_client *client, iso_message *result) {
    enum id_tag tag = id_tag(result->id);
    struct ticket_slot *slot = tag == ID_TICKET ? tickets_find(&client->tickets, result->id) : NULL;
    bool in_flight = slot && !slot->has_ended;
    if (in_flight && !slot->is_stream)
        tickets_remove(&client->tickets, result->id);
    if (tag == ID_POST && !result->status)
        client->flow.posts.accepted++;

    if (result->fatal) {
        client_drop_with_result(client, result);
    } else if (client->reconnect.phase) {
        restore_on_result(client, result);
    } else if (result->id && result->id == client->upgrade.request_id) {
        on_share_memory_result(client, result);
    } else if (!result->id && result->status) {
        flow_on_refusal(&client->flow, result, client->flow.earlier_posts + result->ordinal);
    } else if (result->id && result->id == client->awaited_id) {
        client->flow.posts.refused += tag == ID_POST && result->status;
        client->awaited = result;
        client->awaited_id = 0;
    } else if (in_flight && slot->is_stream) {
        streams_on_result(client, slot, result);
    } else if (in_flight) {
        inbox_push(&client->inbox, result);
    } else if (tag == ID_SYNC) {
        flow_on_sync_result(&client->flow, result);
    } else if (tag == ID_POST && result->status) { /* iso_post has timed out, so iso_flush reports this */
        flow_on_refusal(&client->flow, result, id_number(result->id));
    } else {
        if (result->id == client->ping_id)
            client->ping_id = 0;
        if (tag == ID_AWAITED && result->id > client->latest_unawaited_id)
            client->latest_unawaited_id = result->id;
        iso_message_free(result);
    }
}

static void dispatch_delivery(iso_client *client, iso_message *delivery) {
    struct deliveries *deliveries = &client->deliveries;
    deliveries->count++;
    if ((deliveries->returned_ports.size && deliveries_were_returned(deliveries, delivery->port)) ||
        (delivery->job && client->connection_error.code)) {
        inbox_discard(delivery);
        return;
    }
    if (delivery->kind == ISO_POST) { /* a call's frame has its number */
        delivery->id = deliveries->count;
    } else if ((delivery->open_call = open_calls_add(&client->connection->calls, delivery->id, delivery))) {
        delivery->open_call->is_cancelled = client->connection_error.code;
    } else {
        connection_report_failed(client->connection, delivery->id, "the callee is out of memory");
        iso_message_free(delivery);
        return;
    }
    delivery->is_urgent = deliveries_are_bounded(deliveries, delivery->port);
    delivery->connection = connection_ref(client->connection);
    if (client->reconnect.enabled)
        restore_forget_ended_watch(client, delivery);
    inbox_push(&client->inbox, delivery);
}

static void on_waiting_frame(iso_client *client, iso_message *frame) {
    iso_message_free(frame);
    client->flow.held_until = deadline_after(client->info.send_timeout_ms, DAEMON_TIMEOUT_MS);
}

/* The program must not see a message without its descriptors. It gets an error in place of a result or a
 * part, and the sender of a delivery gets one. */
static __attribute__((cold, noinline)) void dispatch_lost(iso_client *client, iso_message *message) {
    if (message->kind == ISO_POST || message->kind == ISO_CALL) {
        connection_report_failed(client->connection, ++client->deliveries.count, descriptors_lost_text);
    } else if (message->kind == ISO_PART && !client->connection_error.code) {
        size_t start = frame_begin(&client->output.bytes, FRAME_CANCEL, message->id);
        if (!output_end_frame(&client->output, start, NULL, 0))
            client_drop_connection(client, "out of memory");
    }
    if (message->kind != ISO_PART && message->kind != ISO_RESULT) {
        iso_message_free(message);
        return;
    }
    message->kind = ISO_RESULT;
    message->status = ISO_E_LIMIT;
    message->text = descriptors_lost_text;
    message->method = NULL;
    message->data = NULL;
    message->size = 0;
    dispatch_result(client, message);
}

/* Dispatches a frame that is only for the library. */
static __attribute__((noinline)) void dispatch_control_frame(iso_client *client, iso_message *frame) {
    if (frame->frame_kind == FRAME_BEGIN)
        streams_on_begin(client, frame);
    else if (frame->frame_kind == FRAME_READ)
        served_calls_on_read(client, frame);
    else if (frame->frame_kind == FRAME_CANCEL)
        served_calls_on_cancel(client, frame);
    else if (frame->frame_kind == FRAME_DESCRIPTORS)
        descriptors_on_announcement(client, frame);
    else if (frame->frame_kind == FRAME_SWITCH)
        on_switch_frame(client, frame);
    else if (frame->frame_kind == FRAME_WAITING)
        on_waiting_frame(client, frame);
    else
        iso_message_free(frame);
}

int dispatch_buffered_frame(iso_client *client) {
    iso_message *message;
    int error = input_next_frame(&client->input, &message);
    if (error == -ENOMEM)
        return client_no_memory(client);
    if (error) {
        input_clear(&client->input);
        client_drop_connection(client, "what it sent is not isoport's protocol");
    }
    if (!message)
        return 0;
    if (client->input.has_announcement && !descriptors_give_to(client, message))
        dispatch_lost(client, message);
    else if (message->kind == ISO_POST || message->kind == ISO_CALL)
        dispatch_delivery(client, message);
    else if (message->kind == ISO_RESULT)
        dispatch_result(client, message);
    else if (message->kind == ISO_PART)
        streams_on_part(client, message);
    else
        dispatch_control_frame(client, message);
    return 1;
}

void dispatch_fail_ticket(iso_client *client, iso_ticket ticket) {
    bool is_lost = client->connection_error.code;
    const char *text = is_lost ? "the connection to the daemon was lost before the answer came"
                               : "the daemon did not answer in time";
    iso_message *result = message_new_failure(ticket, is_lost ? ISO_E_DISCONNECTED : ISO_E_TIMEOUT, text);
    if (result)
        dispatch_result(client, result);
}
