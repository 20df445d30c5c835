/* Restores a session on a new connection, in three rounds of requests: `hello`, then the ports, then their
 * names and watches. The last result of a round queues all of the next round, so nothing here blocks. */
#pragma once

#include "client/lib/session/client.h"

void restore_begin(iso_client *client);

/* Takes a result that arrived during a gap. The last result ends the gap, and queues ISO_RECONNECTED. */
void restore_on_result(iso_client *client, iso_message *result);

/* Puts a post or a call in the inbox or, during a gap, defers it until after ISO_RECONNECTED. */
void restore_on_delivery(iso_client *client, iso_message *delivery);

/* Undoes a restore whose connection was lost. Deferred deliveries go to the inbox, under the old port ids. */
void restore_abort(iso_client *client);
