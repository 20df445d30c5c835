/* What this node sends to a peer and asks of it, and what comes of that. A message is kept until the far
 * side's mailbox has accepted or refused it. All of this needs the bridge's lock. */
#pragma once

#include "daemon/cluster/route.h"

/* Takes a message from the peer's mailbox. */
void outgoing_send(struct peer *peer, struct message *message);

/* Tells the node where a port lives, and lets other nodes reach it if that is here. */
void outgoing_introduce(struct peer *peer, uint64_t port_id);
void outgoing_introduce_all(struct peer *peer, struct value value);

/* For a lookup's runner: makes it outstanding. */
int outgoing_look_up(struct peer *peer, struct request *lookup, struct fault *fault);

/* Asks whether the node has the route's name. The answer goes to route_confirm. */
int outgoing_confirm(struct route *route, struct fault *fault);

/* The node's records of those kinds. `flaw` is NULL, or why a value cannot be taken. */
void outgoing_heed_accepted(struct peer *peer, uint64_t serial);
bool outgoing_heed_held(struct peer *peer, uint64_t serial);
void outgoing_heed_settled(struct peer *peer, const struct record *record);
void outgoing_heed_answer(struct peer *peer, const struct record *record, const struct fault *flaw);

/* At the start of a session, and at its end. Lookups that wait go on across both. */
void outgoing_ask_again(struct peer *peer);
void outgoing_fail_all(struct peer *peer, const struct fault *fault);

void outgoing_drop_ended_lookups(struct peer *peer);
void outgoing_forget_lookups(struct peer *peer);
