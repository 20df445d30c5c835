/* Topics that span nodes. Each node tells the others which of its exported topics have subscribers of its
 * own. A node that exports the same name then has that peer join its own topic, like any other subscriber.
 * A hub gives such members nothing that another node relayed, so nothing goes round. */
#pragma once

#include "daemon/cluster/peer.h"

/* With the registry held: the topic has gained or lost a subscriber. topic_attend follows. */
void topic_note_change(struct bridge *bridge, const struct name *name);

/* The rest needs the bridge's lock. */

void topic_attend(struct bridge *bridge);
void topic_review_all(struct bridge *bridge); /* after a change of `export` or `topics` */

/* At the start of a session, and at its end. */
void topic_greet(struct peer *peer);
void topic_drop_peer(struct peer *peer);

/* Joins those whose names were taken by something else. */
void topic_retry(struct peer *peer);

/* The node's records. False if it breaks the protocol. */
bool topic_heed(struct peer *peer, const struct record *record);
void topic_deliver(struct peer *peer, const struct record *record);
