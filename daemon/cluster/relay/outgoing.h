/* Turns this node's messages and lookups into records for a peer, and handles the responses. Each message is
 * kept until the other node confirms that a mailbox has accepted or refused it, so that it can bounce. */
#pragma once

#include "daemon/cluster/relay/route.h"

/* Sends a message that was taken from the peer's mailbox. */
void outgoing_send(struct peer_node *peer, struct message *message);

/* Tells the node where a port is, before a record that contains its id. A local port becomes exported.
 * outgoing_announce_port returns whether the port is a queue's. */
bool outgoing_announce_port(struct peer_node *peer, uint64_t port_id);
void outgoing_announce_ports_in(struct peer_node *peer, struct value value);

/* For the runner of the lookup's owner: begins the lookup, and sends it to the node. */
int outgoing_look_up(struct peer_node *peer, struct request *lookup, struct fault *fault);

/* Asks the node whether it has the route's name. The answer goes to route_on_name_checked. */
int outgoing_check_name(struct route *route, struct fault *fault);

/* These handle RECORD_ACCEPTED, RECORD_BLOCKED and RECORD_OUTCOME. False means a breach of the protocol. */
void outgoing_on_accepted(struct peer_node *peer, uint64_t serial);
bool outgoing_on_blocked(struct peer_node *peer, uint64_t serial);
void outgoing_on_outcome(struct peer_node *peer, const struct wire_record *record);

/* The receiver that this blocked message waits for has made progress, and so has the message's route. */
void outgoing_on_progress(struct peer_node *peer, uint64_t serial);

/* The call with this serial, if the node has not answered it, or else NULL. Its `callee_tag` is that serial.
 */
struct request *outgoing_find_call(struct peer_node *peer, uint64_t serial);

/* Handles RECORD_REPLY and RECORD_FAILURE. `value_error` is NULL, or why the record's value is refused. */
void outgoing_on_answer(struct peer_node *peer, const struct wire_record *record,
                        const struct fault *value_error);

/* At the end of a session: fails everything but the lookups that wait for a name. Those stay pending until
 * the next session resends them, they time out and are dropped, or the daemon stops and fails them. */
void outgoing_fail_all(struct peer_node *peer, const struct fault *fault);
void outgoing_resend_lookups(struct peer_node *peer);
void outgoing_drop_ended_lookups(struct peer_node *peer);
void outgoing_fail_lookups(struct peer_node *peer);
