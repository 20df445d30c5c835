/* Topics that span nodes. Each node announces its *interest* to the others: those names and patterns of its
 * local subscriptions and captures that overlap its `export`. A node whose own `export` overlaps one of them
 * subscribes the first node's peer to it. The gateway subscribes to all of `export`. The operation
 * `has_right` of both keeps from them the names that a pattern matches and `export` does not.
 *
 * publish.h has what these subscriptions then carry, and retained.h the values that were there before. */
#pragma once

#include "daemon/cluster/state/peer.h"

/* With the registry held, and not the bridge's lock: the topic has gained or lost a local subscriber. This
 * wakes the gateway, which calls topic_sync_changed to tell the other nodes. */
void topic_mark_changed(struct bridge *bridge, const struct name *name);
void topic_sync_changed(struct bridge *bridge);

/* Tells the other nodes now, unless they know of an interest in this name or pattern. */
void topic_ensure_announced(struct bridge *bridge, const char *pattern);

/* Brings every topic up to date, after a change of `export`, of `topics` or of this daemon's status. */
void topic_sync_all(struct bridge *bridge);

void topic_announce_all(struct peer_node *peer); /* at the start of a session */
void topic_drop_peer(struct peer_node *peer);    /* at the end of a session */
void topic_forget_all(struct bridge *bridge);    /* once the gateway has closed; it needs only the registry */

/* Tries again to make the peer's subscriptions that failed, as when a name was not a topic here. */
void topic_retry_joins(struct peer_node *peer);

/* Handles RECORD_TOPIC. False means a breach of the protocol. */
bool topic_on_interest(struct peer_node *peer, const struct wire_record *record);
