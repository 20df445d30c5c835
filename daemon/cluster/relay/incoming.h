/* Acts on the records that another node sends, none of which is trusted, and writes the responses. */
#pragma once

#include "daemon/cluster/state/peer.h"
#include "daemon/delivery/blocked_send.h"

/* Handles the next bytes of the node's stream. Returns false if they break the protocol. */
bool incoming_read(struct peer_node *peer, struct reader *bytes);

/* Each of these takes mail from the peer's mailbox, reports it to the node, and frees it. */
void incoming_send_outcome(struct peer_node *peer, struct blocked_send *blocked);
void incoming_send_result(struct peer_node *peer, struct request *request);

/* At the end of a session: cancels the calls, lookups and queries that were made for the node. */
void incoming_cancel_all(struct peer_node *peer);
