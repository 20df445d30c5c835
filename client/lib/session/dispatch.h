/* Routes each incoming frame to the inbox, flow control, a restore, or the API call that is blocked on it. */
#pragma once

#include "client/lib/session/client.h"

/* Does the same as dispatch_next_frame, for a caller that expects a frame to be there. */
int dispatch_buffered_frame(iso_client *client);

/* Dispatches one buffered frame, without reading. Returns 1, 0 if no whole frame is buffered, or an error. */
static inline int dispatch_next_frame(iso_client *client) {
    return input_has_bytes(&client->input) || client->input.large ? dispatch_buffered_frame(client) : 0;
}

/* Ends a call or request in flight: with ISO_E_DISCONNECTED if the connection is lost, or ISO_E_TIMEOUT. */
void dispatch_fail_ticket(iso_client *client, iso_ticket ticket);

/* Dispatches the buffered frames if a Cancel frame is among them, so that a cancelled call is not started.
 * Returns true if the inbox may have changed. */
static inline bool dispatch_cancellations(iso_client *client) {
    if (client->connection_error.code || !input_has_cancel(&client->input, &client->connection->transport))
        return false;
    bool has_dispatched = false;
    while (dispatch_next_frame(client) > 0)
        has_dispatched = true;
    return has_dispatched || client->connection_error.code;
}
