/* What a peer sends to this node and asks of it. None of it is trusted. All of this needs the bridge's lock.
 */
#pragma once

#include "daemon/cluster/peer.h"
#include "daemon/delivery/blocked_send.h"

/* Takes the next bytes of its stream. False if they break the protocol. */
bool incoming_read(struct peer *peer, struct reader *bytes);

/* Each takes mail from the peer's mailbox, and tells the node. */
void incoming_settle(struct peer *peer, struct blocked_send *blocked);
void incoming_answer(struct peer *peer, struct request *request);

/* At the end of a session: nobody waits for the answers any more. */
void incoming_cancel_all(struct peer *peer);
