/* Streams and cancellation for the calls that this node makes on another. The peer is their callee here. It
 * emits the parts that the node sends, and tells the node what the caller reads and when it stops waiting.
 *
 * The node answers every call exactly once, even a cancelled one, and the peer keeps the call until then. */
#pragma once

#include "daemon/cluster/state/peer.h"

/* These handle RECORD_BEGIN and RECORD_PART. `value_error` is NULL, or why the part is refused. */
void outgoing_stream_on_begin(struct peer_node *peer, uint64_t serial);
void outgoing_stream_on_part(struct peer_node *peer, const struct wire_record *record,
                             const struct fault *value_error);

/* The peer's operation on_call_change. */
void outgoing_stream_on_call_change(struct actor *actor, struct request *call);
