#include "daemon/cluster/relay/incoming_calls.h"

#include "daemon/cluster/relay/outgoing.h"
#include "daemon/delivery/describe.h"
#include "daemon/delivery/method.h"
#include "daemon/delivery/stream.h"

#include <inttypes.h>
#include <stdlib.h>

enum {
    LONGEST_ERROR = 3000,
    BYTES_PER_TURN = 64 << 10,              /* a stream's turn ends with the part that reaches this */
    PARTS_BACKLOG = BYTE_STREAM_WINDOW / 2, /* the rest of the window is left to other records */
};

/* The request's `tag` points to it, and request_finish frees it. */
struct incoming_call {
    struct table_entry entry; /* in the peer's `calls_by_serial` */
    struct list link;         /* in the peer's `calls` */
    struct list ready_link;   /* in the peer's `ready_streams`, or in no list */
    uint64_t serial;
    struct request *request;
    struct blocked_send *blocked; /* while its message waits for room */
    bool has_begun;               /* the node has been told that it is a stream */
};

/* The node chooses the serials, so the hash needs a secret key. */
static uint64_t hash_of(const struct peer_node *peer, uint64_t serial) {
    return name_hash(&peer->actor.broker->names, (const char *)&serial, sizeof serial);
}

static struct incoming_call *find(struct peer_node *peer, uint64_t hash, uint64_t serial) {
    table_for_each_match (call, &peer->calls_by_serial, hash, struct incoming_call, entry)
        if (call->serial == serial)
            return call;
    return NULL;
}

static void free_call(struct request *request) {
    struct incoming_call *call = pointer_of(request->tag);
    table_remove(&container_of(request->owner, struct peer_node, actor)->calls_by_serial, &call->entry);
    list_remove(&call->link);
    list_remove(&call->ready_link);
    free(call);
}

bool is_incoming_call(const struct request *request) {
    return request->on_finish == free_call;
}

/* Records from the node */

int incoming_call_begin(struct peer_node *peer, const struct wire_record *record, struct send send,
                        struct blocked_send **blocked, struct fault *fault) {
    uint64_t hash = hash_of(peer, record->serial);
    if (find(peer, hash, record->serial))
        return fault_set(fault, ISO_E_INVALID, "a call with the serial %" PRIu64 " is open already",
                         record->serial);
    struct incoming_call *call = malloc(sizeof *call);
    if (!call)
        return fault_no_memory(fault);
    struct request *request;
    send.takes_parts = record->kind == RECORD_CALL_FOR_PARTS;
    send.timeout_ms = record->number ? record_milliseconds(record) : TIMEOUT_FOREVER;
    int error = identifiers_equal(send.method, describe_method)
                    ? describe_begin(&peer->actor, &send.to, send.timeout_ms, &request, fault)
                    : send_call(&peer->actor, &send, &request, blocked, fault);
    if (error) {
        free(call);
        return error;
    }
    *call = (struct incoming_call){.serial = record->serial, .request = request, .blocked = *blocked};
    table_add(&peer->calls_by_serial, &call->entry, hash);
    list_append(&peer->calls, &call->link);
    list_init(&call->ready_link);
    request->tag = (uintptr_t)call;
    request->on_finish = free_call;
    return 0;
}

void incoming_call_on_unblocked(struct peer_node *peer, const struct blocked_send *blocked) {
    struct incoming_call *call = find(peer, hash_of(peer, blocked->tag), blocked->tag);
    if (call && call->blocked == blocked)
        call->blocked = NULL;
}

void incoming_call_on_read(struct peer_node *peer, uint64_t serial, uint64_t cost) {
    struct incoming_call *call = find(peer, hash_of(peer, serial), serial);
    if (call && call->request->stream)
        stream_report_read(call->request, cost);
}

/* A message that waits for room would hold its route's window on the other node, so it is withdrawn. */
static void cancel(struct incoming_call *call, const struct fault *fault) {
    request_abort(call->request, fault->code, fault->text);
    if (call->blocked)
        blocked_send_cancel(call->blocked, fault);
    request_finish(call->request);
}

void incoming_call_on_cancel(struct peer_node *peer, uint64_t serial) {
    struct incoming_call *call = find(peer, hash_of(peer, serial), serial);
    if (!call)
        return;
    struct fault fault;
    fault_format(&fault, ISO_E_CLOSED, "the call was cancelled");
    cancel(call, &fault);
    peer_write_error(peer, RECORD_FAILURE, serial, &fault);
}

void incoming_calls_cancel_all(struct peer_node *peer) {
    struct fault fault;
    fault_format(&fault, ISO_E_UNREACHABLE, "the caller's node is down");
    list_for_each (call, &peer->calls, struct incoming_call, link)
        cancel(call, &fault);
}

/* Parts and results for the node */

static void write_result_and_finish(struct peer_node *peer, struct incoming_call *call) {
    struct request *request = call->request;
    struct wire_record record = {.kind = RECORD_REPLY, .serial = call->serial};
    struct fault fault;
    if (request->error) {
        request_explain(request, &fault);
        record.kind = RECORD_FAILURE;
        record.error = request->error;
        record.text = request->text ? request->text : fault.text;
        record.text_size = strnlen(record.text, LONGEST_ERROR);
        record.identifier = identifier_of(request_error_name(request));
        record.number = request_was_delivered(request);
    }
    if (request->value) {
        record.value = request_value(request);
        outgoing_announce_ports_in(peer, record.value);
    }
    peer_write(peer, &record);
    request_finish(request);
}

/* RECORD_BEGIN does not wait for the stream's turn, since the caller's default timeout runs until it comes.
 */
void incoming_call_on_parts(struct peer_node *peer, struct request *request) {
    struct incoming_call *call = pointer_of(request->tag);
    if (!call->has_begun)
        peer_write(peer, &(struct wire_record){.kind = RECORD_BEGIN, .serial = call->serial});
    call->has_begun = true;
    if (list_is_empty(&call->ready_link))
        list_append(&peer->ready_streams, &call->ready_link);
}

/* A stream's MAIL_PARTS comes before its result, so a call that is not ready has no part left. */
void incoming_call_on_result(struct peer_node *peer, struct request *request) {
    struct incoming_call *call = pointer_of(request->tag);
    if (list_is_empty(&call->ready_link))
        write_result_and_finish(peer, call);
}

/* Other records may keep the backlog high for ever, so each BYTES_PER_TURN of those also earns a turn. */
bool incoming_calls_can_send_parts(const struct peer_node *peer) {
    return !list_is_empty(&peer->ready_streams) && peer->state == PEER_UP && !peer->is_stalled &&
           (byte_stream_backlog(&peer->stream) < PARTS_BACKLOG ||
            byte_stream_end(&peer->stream) - peer->parts_end >= BYTES_PER_TURN);
}

void incoming_calls_send_parts(struct peer_node *peer) {
    struct incoming_call *call =
        container_of(list_pop(&peer->ready_streams), struct incoming_call, ready_link);
    size_t cost = 0;
    for (struct message *part; cost < BYTES_PER_TURN && (part = stream_take_part(call->request));) {
        struct value value = message_value(part);
        outgoing_announce_ports_in(peer, value);
        peer_write(peer, &(struct wire_record){.kind = RECORD_PART, .serial = call->serial, .value = value});
        cost += part_cost(value);
        message_free(part);
    }
    if (cost >= BYTES_PER_TURN)
        list_append(&peer->ready_streams, &call->ready_link);
    else if (call->request->is_taken)
        write_result_and_finish(peer, call);
    peer->parts_end = byte_stream_end(&peer->stream);
}
