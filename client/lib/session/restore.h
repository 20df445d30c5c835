/* Restores a session on a new connection, in three rounds of requests: `hello`, then the ports, then their
 * names and watches. The last result of a round queues all of the next round, so nothing here blocks.
 *
 * The throttle is on from before the ports are opened. So no delivery comes ahead of ISO_RECONNECTED, and the
 * snapshots of many subscriptions do not pile up in the client. The next io_update_throttle turns it off. */
#pragma once

#include "client/lib/session/client.h"

void restore_begin(iso_client *client);

/* Takes a result that arrived during a gap. The last result ends the gap, and queues ISO_RECONNECTED. */
void restore_on_result(iso_client *client, iso_message *result);

/* If the delivery is a watch's `closed` notice, that watch is not restored any more. */
void restore_forget_ended_watch(iso_client *client, const iso_message *delivery);

/* Undoes a restore whose connection was lost. */
void restore_abort(iso_client *client);
