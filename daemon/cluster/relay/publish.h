/* Publishes that cross between nodes. A peer is one subscriber, so it gets one copy of each publish, in
 * order. What came from another node is marked `is_local_only` and goes to no peer, so it cannot loop.
 *
 * A publish that a peer misses counts for each of the peer's subscriptions that match it. The counts cross as
 * RECORD_MISSED, before the next publish or when the peer has room again. The other node adds each count to
 * its own subscriptions of that same name or pattern. */
#pragma once

#include "daemon/cluster/state/peer.h"

/* Writes the count of misses that a message from the peer's mailbox carries, if there is one. Returns true if
 * the message is only a miss report. */
bool publish_write_misses(struct peer_node *peer, const struct message *message);

/* Returns the `publish_serial` of a message from the peer's mailbox, or 0 if it has none. Call this before
 * the message can become a dead letter, which would take that field for a port to bounce to. */
static inline uint64_t publish_take_serial(struct message *message) {
    if (!message->updates_retained)
        return 0;
    uint64_t serial = message->publish_serial;
    message->bounce = 0;
    return serial;
}

/* Handles RECORD_PUBLISH. `refusal` is NULL, or why the record is refused. */
void publish_deliver(struct peer_node *peer, const struct wire_record *record, const struct fault *refusal);

/* Handles RECORD_MISSED. False means a breach of the protocol. */
bool publish_on_missed(struct peer_node *peer, const struct wire_record *record);
