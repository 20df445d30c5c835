#include "client/lib/session/served_calls.h"

bool served_calls_notify(iso_client *client, const struct open_call *call, iso_kind kind) {
    iso_message *notice = message_new(0);
    if (!notice)
        return false;
    notice->kind = kind;
    notice->id = call->number;
    notice->connection = connection_ref(client->connection);
    notice->data = (const uint8_t *)"\xc0";
    notice->size = 1;
    inbox_push(&client->inbox, notice);
    client->notice_count++;
    return true;
}

/* Without its notice the call would wait for ever, so a lack of memory ends the connection instead. */
static void notify_or_disconnect(iso_client *client, struct open_call *call, iso_kind kind) {
    call->wanted = 0;
    if (!served_calls_notify(client, call, kind))
        transport_shutdown(&client->connection->transport);
}

iso_message *served_calls_take_notice(iso_client *client, iso_message *notice) {
    const struct open_call *call = open_calls_find(&notice->connection->calls, notice->id);
    notice->subject = call ? call->message : NULL;
    client->notice_count--;
    message_detach(notice);
    return inbox_take(&client->inbox, notice);
}

void served_calls_on_read(iso_client *client, iso_message *frame) {
    struct open_call *call = open_calls_find(&client->connection->calls, frame->id);
    if (call) {
        call->unread -= frame->bytes_read < call->unread ? frame->bytes_read : call->unread;
        if (call->wanted && served_call_has_room(call, call->wanted))
            notify_or_disconnect(client, call, ISO_ROOM);
    }
    iso_message_free(frame);
}

static void cancel(iso_client *client, struct open_call *call) {
    if (!call->is_cancelled && (call->wanted || call->wants_cancel_notice))
        notify_or_disconnect(client, call, ISO_CANCELLED);
    call->is_cancelled = true;
}

void served_calls_drop(iso_message *call) {
    connection_report_finished(call->connection, call->id, true);
    inbox_discard(call);
}

void served_calls_on_cancel(iso_client *client, iso_message *frame) {
    struct open_call *call = open_calls_find(&client->connection->calls, frame->id);
    iso_message_free(frame);
    if (call && call->number > client->deliveries.last_received)
        served_calls_drop(inbox_take(&client->inbox, call->message));
    else if (call)
        cancel(client, call);
}

void served_calls_on_loss(iso_client *client) {
    open_calls_visit(&client->connection->calls, cancel, client);
}
