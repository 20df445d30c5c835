/* Runs each peer: its turns as an actor, and the packets of its session. A session lasts until either node
 * gives up on the other, and nothing is lost within it. These functions need the bridge's lock. */
#pragma once

#include "daemon/cluster/state/peer.h"

extern const struct actor_ops session_peer_ops;

/* Asks the node for a session, or agrees to one. `echo` is the node's half of the session's id, or 0. */
void session_offer(struct peer_node *peer, uint64_t echo);

/* Marks the peer as down, and fails all that is in progress. `why` follows "it", as in "has restarted". */
void session_end(struct peer_node *peer, const char *why, enum log_priority priority);

/* Closes the routes and the actor of a peer that is down. */
void session_forget_peer(struct peer_node *peer);

/* Handles a message on this daemon's own subject. Returns false if it is not a valid packet. */
bool session_receive(struct bridge *bridge, const struct nats_message *message);

/* Makes the next flush of each peer acknowledge all that has come from its node. */
void session_request_acks(struct bridge *bridge);

/* Passes the peer's packets to the link. */
void session_flush(struct peer_node *peer);

/* Flushes the peers that have requested it, releases the bridge's lock, and then flushes the link. */
void flush_and_unlock(struct bridge *bridge);
