/* A module's side of streams: emitting parts, waiting for room, and reading parts. */
#pragma once

#include "daemon/native/ticket.h"

/* For the ticket of isom_stream, when it has mail. Unless the stream is held, this takes its oldest part,
 * which counts as read and which the caller frees. Further mail follows for the next part. Returns NULL if
 * there is no part to give. */
struct message *reading_take_part(struct ticket *ticket);

/* After reading_take_part has returned NULL: whether the call's result is the next event. */
static inline bool reading_has_ended(const struct ticket *ticket) {
    return !ticket->is_held && ticket->request->is_taken;
}
