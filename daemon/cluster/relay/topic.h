/* Topics that span nodes. Each node tells the others which of its exported topics have local subscribers. A
 * node that exports the same name then subscribes the first node's peer to its own topic. A message that came
 * from another node is marked `is_local_only` and goes to no peer, so messages cannot loop. */
#pragma once

#include "daemon/cluster/state/peer.h"

/* With the registry held, and not the bridge's lock: the topic has gained or lost a local subscriber. This
 * wakes the gateway, which calls topic_sync_changed to tell the other nodes. */
void topic_mark_changed(struct bridge *bridge, const struct name *name);
void topic_sync_changed(struct bridge *bridge);

/* Brings every topic up to date, after a change of `export`, of `topics` or of this daemon's status. */
void topic_sync_all(struct bridge *bridge);

void topic_announce_all(struct peer_node *peer); /* at the start of a session */
void topic_drop_peer(struct peer_node *peer);    /* at the end of a session */
void topic_forget_all(struct bridge *bridge);    /* when the daemon stops; it needs only the registry */

/* Tries again to subscribe the peer to the topics whose names belonged here to something other than
 * a topic. */
void topic_retry_joins(struct peer_node *peer);

/* These handle RECORD_TOPIC and RECORD_PUBLISH. False means a breach of the protocol. */
bool topic_on_interest(struct peer_node *peer, const struct wire_record *record);
void topic_deliver(struct peer_node *peer, const struct wire_record *record);
