/* The calls that another node makes here, from their records to their results.
 *
 * The peer is their caller, and the reader of those that are streams. It reports a part as read only when the
 * node says that the real reader has it, so one window spans both nodes. Parts stay in their streams until
 * the byte stream has room, and the streams then take turns. So however many there are, they do not queue
 * ahead of the other messages and replies for that node. */
#pragma once

#include "daemon/cluster/state/peer.h"
#include "daemon/delivery/send.h"

/* Makes the call of a RECORD_CALL or a RECORD_CALL_FOR_PARTS, as send_call does. `send` has its address. */
int incoming_call_begin(struct peer_node *peer, const struct wire_record *record, struct send send,
                        struct blocked_send **blocked, struct fault *fault);

/* The blocked send of a call, whose `tag` is the call's serial, has ended and is about to be freed. */
void incoming_call_on_unblocked(struct peer_node *peer, const struct blocked_send *blocked);

/* These handle RECORD_READ and RECORD_CANCEL. */
void incoming_call_on_read(struct peer_node *peer, uint64_t serial, uint64_t cost);
void incoming_call_on_cancel(struct peer_node *peer, uint64_t serial);

/* Whether incoming_call_begin has made this request. */
bool is_incoming_call(const struct request *request);

/* These handle MAIL_PARTS and MAIL_RESULT. The second finishes the request, now or after its last part. */
void incoming_call_on_parts(struct peer_node *peer, struct request *request);
void incoming_call_on_result(struct peer_node *peer, struct request *request);

/* Whether a stream may have its turn now. The second function gives it that turn. */
bool incoming_calls_can_send_parts(const struct peer_node *peer);
void incoming_calls_send_parts(struct peer_node *peer);

/* At the end of a session. */
void incoming_calls_cancel_all(struct peer_node *peer);
