#include "daemon/cluster/relay/outgoing_streams.h"

#include "daemon/cluster/relay/outgoing.h"
#include "daemon/delivery/stream.h"

void outgoing_stream_on_begin(struct peer_node *peer, uint64_t serial) {
    struct request *call = outgoing_find_call(peer, serial);
    if (call && call->stream)
        request_begin_stream(call);
}

/* No part may be left out, so one that cannot be queued ends the call. That cancels it on the node too. */
void outgoing_stream_on_part(struct peer_node *peer, const struct wire_record *record,
                             const struct fault *value_error) {
    struct request *call = outgoing_find_call(peer, record->serial);
    struct fault cause, fault;
    if (!call)
        return;
    if (value_error)
        cause = *value_error;
    else if (!stream_emit(call, record->value, &cause))
        return;
    if (cause.code == ISO_E_FULL)
        fault_format(&cause, ISO_E_INVALID, "a stream may have only %d bytes unread", STREAM_WINDOW);
    fault_format(&fault, cause.code, "a part from node \"%s\" was refused: %s", peer->remote.node,
                 cause.text);
    request_abort(call, fault.code, fault.text);
}

void outgoing_stream_on_call_change(struct actor *actor, struct request *call) {
    struct peer_node *peer = container_of(actor, struct peer_node, actor);
    assert(lock_is_held(&peer->bridge->lock));
    struct wire_record record = {.kind = RECORD_CANCEL, .serial = call->callee_tag};
    if (outgoing_find_call(peer, record.serial) != call)
        return;
    if (!request_has_ended(call)) {
        record.kind = RECORD_READ;
        record.number = stream_take_read_cost(call);
    }
    peer_write(peer, &record);
}
