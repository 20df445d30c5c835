/* The callee's side of streams and cancellation: what Read and Cancel frames do to a delivered call, and the
 * notices ISO_ROOM and ISO_CANCELLED that tell the program.
 *
 * A notice in the inbox holds its call's number and connection, and not the call itself, since the program
 * may end the call before it receives the notice. */
#pragma once

#include "client/lib/session/client.h"

static inline bool served_call_has_room(const struct open_call *call, uint64_t cost) {
    return !call->unread || call->unread + cost <= STREAM_WINDOW;
}

/* These take ownership of `frame`. A cancelled call that the program has not received is dropped. */
void served_calls_on_read(iso_client *client, iso_message *frame);
void served_calls_on_cancel(iso_client *client, iso_message *frame);

/* Cancels every call of a connection that has been lost. Calls in the inbox stay there. */
void served_calls_on_loss(iso_client *client);

/* Queues a notice about a call that has not ended. Returns false if out of memory. */
bool served_calls_notify(iso_client *client, const struct open_call *call, iso_kind kind);

/* Returns false if the call of a notice in the inbox has ended. */
static inline bool served_calls_is_current(const iso_message *notice) {
    return open_calls_find(&notice->connection->calls, notice->id);
}

/* Takes a notice out of the inbox, and returns it. Its `subject` is its call, or NULL if that has ended. */
iso_message *served_calls_take_notice(iso_client *client, iso_message *notice);

/* Tells the daemon that a cancelled call, which is not in the inbox, will not be started, and frees it. */
void served_calls_drop(iso_message *call);
