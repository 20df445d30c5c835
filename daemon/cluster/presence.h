/* Tracks which nodes are present: hellos, heartbeats, restarts, other versions, and two daemons with one
 * name. The nodes reach no consensus, and each decides from what it hears. These functions need the bridge's
 * lock. */
#pragma once

#include "daemon/cluster/state/bridge.h"

/* Sends the acknowledgements and the heartbeat if they are due, and arms the bridge's timer again. */
void presence_on_timer(struct bridge *bridge);

/* Sends a hello and the pings, and gives up on a server or a node that has been silent for too long. */
void presence_heartbeat(struct bridge *bridge);

/* Sends a hello and the pings on a new connection to NATS. */
void presence_on_connected(struct bridge *bridge);

/* Handles a message on SUBJECT_HELLO. Returns false if it is not a valid hello. */
bool presence_receive(struct bridge *bridge, const struct nats_message *message);

/* Tells the other nodes that this one leaves, ends every session, and forgets every peer. */
void presence_leave(struct bridge *bridge);
