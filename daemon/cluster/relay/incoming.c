#include "daemon/cluster/relay/incoming.h"

#include "daemon/cluster/relay/incoming_calls.h"
#include "daemon/cluster/relay/jobs.h"
#include "daemon/cluster/relay/outgoing.h"
#include "daemon/cluster/relay/outgoing_streams.h"
#include "daemon/cluster/relay/publish.h"
#include "daemon/cluster/relay/retained.h"
#include "daemon/cluster/relay/topic.h"
#include "daemon/delivery/lookup.h"
#include "daemon/delivery/refusal.h"
#include "daemon/delivery/send.h"
#include "daemon/delivery/watch.h"
#include "proto/validate.h"

#include <inttypes.h>
#include <stdio.h>
#include <sys/param.h>

enum { LONGEST_REASON = 24, BLOCKED_OVERHEAD = 256 };

#define LARGEST_PORT_ID ((UINT64_C(1) << 53) - 1)

/* Addresses */

static bool is_exported(struct peer_node *peer, uint64_t port_id) {
    struct destination to;
    return !address_resolve(&peer->actor, &(struct address){.port = port_id}, &to, &(struct fault){0}) &&
           to.port->is_exported;
}

static int read_address(struct peer_node *peer, const struct wire_record *record, struct address *to,
                        struct fault *fault) {
    *to = (struct address){record->port, record->text_size ? record->text : NULL, record->text_size};
    if (to->name)
        return bridge_check_export(peer->bridge, to->name, to->name_size, fault);
    return is_exported(peer, to->port) ? 0 : port_not_open(to->port, fault);
}

/* Returns 0 unless the port is on the sending node. Otherwise a bounce could reach any port here. */
static uint64_t read_bounce(struct peer_node *peer, uint64_t port_id) {
    struct port *port = port_id ? port_map_acquire(&peer->actor.broker->ports, port_id) : NULL;
    if (!port)
        return 0;
    struct route *route = route_of(port->owner);
    bool is_on_node = route && route->is_open && route->peer == peer && !route->name_size;
    port_release(port);
    return is_on_node ? port_id : 0;
}

/* Progress. A large message may wait long for room at a slow and steady receiver. The node would hear nothing
 * meanwhile, and its senders would reach send_timeout. So a timer runs while any of its messages is blocked.
 */

#define PROGRESS_INTERVAL (250 * MILLISECOND)

static void start_progress_timer(struct peer_node *peer) {
    struct request *timer;
    if (peer->progress_timer || list_is_empty(&peer->blocked_sends) ||
        request_new(&peer->actor, REQUEST_INTERNAL, NULL, 0, &timer, &(struct fault){0}))
        return;
    peer->progress_timer = timer;
    request_begin(timer, clock_now() + PROGRESS_INTERVAL);
}

static void report_progress(struct peer_node *peer) {
    enum { CACHE_SIZE = 61 };
    /* A direct-mapped cache, since one record for an address is enough. */
    uint64_t reported[CACHE_SIZE] = {0};
    list_for_each (blocked, &peer->blocked_sends, struct blocked_send, sender_link) {
        uint64_t progress = relaxed_load(&blocked->receiver->mailbox.progress_count);
        uint64_t address = blocked->port + blocked->name_size;
        if (blocked->sequence == peer->session && progress != blocked->ordinal &&
            reported[address % CACHE_SIZE] != address) {
            reported[address % CACHE_SIZE] = address;
            peer_write(peer, &(struct wire_record){.kind = RECORD_ACCEPTED,
                                                   .serial = peer->received_serial,
                                                   .number = blocked->tag});
        }
        blocked->ordinal = progress;
    }
    peer->progress_timer = NULL;
    start_progress_timer(peer);
}

/* Posts and calls */

static int deliver(struct peer_node *peer, const struct wire_record *record, struct blocked_send **blocked,
                   struct fault *fault) {
    struct actor *actor = &peer->actor;
    /* The windows of the node's routes bound what blocks here, but a faulty node could ignore them. */
    bool may_block = peer->blocked_bytes < actor->broker->limits.user_memory / 2;
    struct send send = {.method = record->identifier,
                        .value = record->value,
                        .timeout_ms = TIMEOUT_FOREVER,
                        .if_full = may_block ? IF_FULL_WAIT : IF_FULL_FAIL};
    int error = read_address(peer, record, &send.to, fault);
    if (error) {
        record_refusal(actor, &(struct refused){0}, fault);
        return error;
    }
    if (record_is_call(record->kind))
        return incoming_call_begin(peer, record, send, blocked, fault);
    send.bounce = read_bounce(peer, record->number);
    return send_post(actor, &send, blocked, fault);
}

static void on_message(struct peer_node *peer, const struct wire_record *record, const struct fault *error) {
    struct blocked_send *blocked = NULL;
    struct fault fault;
    peer->received_serial = record->serial;
    peer->traffic.received++;
    if (!error && broker_is_stopping(peer->actor.broker) && refuse_new_work(&fault))
        error = &fault;
    if (error)
        record_refusal(&peer->actor, &(struct refused){0}, error);
    if (record->kind == RECORD_PUBLISH)
        publish_deliver(peer, record, error);
    else if (!error && deliver(peer, record, &blocked, &fault))
        error = &fault;
    if (error)
        peer_write_error(peer, record_is_call(record->kind) ? RECORD_FAILURE : RECORD_OUTCOME, record->serial,
                         error);
    if (!blocked)
        return;
    blocked->tag = record->serial;
    blocked->sequence = peer->session;
    blocked->sender_cost =
        (uint32_t)(record->value.size + record->text_size + record->identifier.size + BLOCKED_OVERHEAD);
    blocked->ordinal = relaxed_load(&blocked->receiver->mailbox.progress_count);
    list_append(&peer->blocked_sends, &blocked->sender_link);
    peer->blocked_bytes += blocked->sender_cost;
    start_progress_timer(peer);
    peer_write(peer, &(struct wire_record){.kind = RECORD_BLOCKED, .serial = record->serial});
}

/* `sequence` holds the session of the send. A refused call's error goes with its result, and not here. */
void incoming_send_outcome(struct peer_node *peer, struct blocked_send *blocked) {
    struct fault fault;
    list_remove(&blocked->sender_link);
    peer->blocked_bytes -= blocked->sender_cost;
    if (blocked->is_call)
        incoming_call_on_unblocked(peer, blocked);
    if (blocked->sequence == peer->session && blocked->error && !blocked->is_call) {
        blocked_send_explain(blocked, &fault);
        peer_write_error(peer, RECORD_OUTCOME, blocked->tag, &fault);
    } else if (blocked->sequence == peer->session) {
        peer_write(peer, &(struct wire_record){.kind = RECORD_OUTCOME, .serial = blocked->tag});
    }
    blocked_send_free(blocked);
}

/* Lookups and answers */

static void write_found(struct peer_node *peer, uint64_t serial, uint64_t port_id) {
    bool is_queue = outgoing_announce_port(peer, port_id);
    peer_write(peer, &(struct wire_record){
                         .kind = RECORD_REPLY, .serial = serial, .port = port_id, .number = is_queue});
}

static void on_lookup(struct peer_node *peer, const struct wire_record *record) {
    uint64_t port_id;
    struct request *wait;
    struct fault fault;
    if (bridge_check_export(peer->bridge, record->text, record->text_size, &fault) ||
        name_lookup(&peer->actor, record->text, record->text_size, record_milliseconds(record), &port_id,
                    &wait, &fault))
        peer_write_error(peer, RECORD_FAILURE, record->serial, &fault);
    else if (wait)
        wait->tag = record->serial;
    else
        write_found(peer, record->serial, port_id);
}

void incoming_send_result(struct peer_node *peer, struct request *request) {
    struct fault fault;
    if (peer->state == PEER_UP && is_incoming_call(request)) {
        incoming_call_on_result(peer, request);
        return;
    }
    if (peer->state != PEER_UP) {
        /* Nothing can be sent, so the ports in the result must not become exported. */
    } else if (request->kind == REQUEST_INTERNAL) {
        if (request == peer->progress_timer)
            report_progress(peer);
    } else if (request->kind == REQUEST_WORK) {
        if (!retained_send_page(peer, request))
            remote_job_send_result(peer, request);
    } else if (request->error) {
        request_explain(request, &fault);
        peer_write_error(peer, RECORD_FAILURE, request->tag, &fault);
    } else if (bridge_check_export(peer->bridge, request->name, request->name_size, &fault)) {
        peer_write_error(peer, RECORD_FAILURE, request->tag, &fault);
    } else {
        write_found(peer, request->tag, request->port);
    }
    request_finish(request);
}

void incoming_cancel_all(struct peer_node *peer) {
    struct actor *actor = &peer->actor;
    peer->progress_timer = NULL;
    memset(peer->pages, 0, sizeof peer->pages);
    incoming_calls_cancel_all(peer);
    for (;;) {
        lock_acquire(&actor->lock);
        struct request *first = list_first(&actor->requests, struct request, mail.link);
        lock_release(&actor->lock);
        if (!first)
            return;
        request_finish(first);
    }
}

/* Ports */

static bool on_port(struct peer_node *peer, const struct wire_record *record) {
    char node[NODE_LIMIT + 1];
    struct fault fault;
    if (!record->port || record->port > LARGEST_PORT_ID ||
        !node_name_is_valid(record->text, record->text_size))
        return false;
    snprintf(node, sizeof node, "%.*s", (int)record->text_size, record->text);
    if (route_add_port(peer->bridge, node, record->port, record->number != 0, &fault)) {
        peer->had_no_room_for_port = true;
        log_rate_limited(&peer->bridge->log, "%s", fault.text);
    }
    return true;
}

/* A watch that cannot be set fires at once, since otherwise it never would. */
static void on_watch(struct peer_node *peer, uint64_t port_id) {
    struct fault fault;
    int error =
        is_exported(peer, port_id) ? watch_add_for_next_end(peer->port, port_id, &fault) : ISO_E_CLOSED;
    if (error)
        peer_write(peer, &(struct wire_record){.kind = RECORD_CLOSED,
                                               .port = port_id,
                                               .text = error_name(error),
                                               .text_size = strlen(error_name(error))});
}

static void on_closed(struct peer_node *peer, const struct wire_record *record) {
    char reason[LONGEST_REASON + 1];
    snprintf(reason, sizeof reason, "%.*s", (int)record->text_size, record->text);
    bool is_word = *reason && strspn(reason, "abcdefghijklmnopqrstuvwxyz_") == record->text_size;
    if (record->number)
        route_on_holder_ended(peer, record->port, is_word ? reason : "closed");
    else
        route_on_port_closed(peer, record->port, is_word ? reason : "closed");
}

/* Records */

/* Returns NULL if the record's value is acceptable. Otherwise it sets and returns `fault`. */
static const struct fault *check_value(struct peer_node *peer, const struct wire_record *record,
                                       bool is_truncated, struct fault *fault) {
    struct broker *broker = peer->actor.broker;
    const char *node = peer->bridge->self.from.node;
    size_t size = record->value.size + (is_truncated ? peer->stream.skipped : 0);
    bool had_no_room_for_port = peer->had_no_room_for_port;
    peer->had_no_room_for_port = false;
    if (size > broker->limits.message_size)
        fault_format(fault, ISO_E_TOO_LARGE,
                     "the message is %zu bytes, past the limit message_size of node \"%s\" (%" PRIu64
                     " bytes)",
                     size, node, broker->limits.message_size);
    else if (is_truncated)
        account_explain(&broker->account, fault);
    else if (had_no_room_for_port)
        fault_format(fault, ISO_E_LIMIT,
                     "node \"%s\" has no room for another remote port (limit ports, %" PRIu64 ")", node,
                     broker->limits.ports);
    else if (!record->value.data || !validate_message(record->value.data, record->value.size, fault))
        return NULL;
    return fault;
}

static bool on_record(struct peer_node *peer, const struct wire_record *record, bool is_truncated) {
    struct fault fault;
    switch (record->kind) {
    case RECORD_POST:
    case RECORD_CALL:
    case RECORD_CALL_FOR_PARTS:
    case RECORD_PUBLISH:
        on_message(peer, record, check_value(peer, record, is_truncated, &fault));
        return true;
    case RECORD_ACCEPTED:
        outgoing_on_accepted(peer, record->serial);
        if (record->number)
            outgoing_on_progress(peer, record->number);
        return true;
    case RECORD_BLOCKED:
        return outgoing_on_blocked(peer, record->serial);
    case RECORD_OUTCOME:
        outgoing_on_outcome(peer, record);
        return true;
    case RECORD_LOOKUP:
        on_lookup(peer, record);
        return true;
    case RECORD_ENQUEUE:
        remote_job_accept(peer, record, check_value(peer, record, is_truncated, &fault));
        return true;
    case RECORD_REPLY:
    case RECORD_FAILURE:
        outgoing_on_answer(peer, record, check_value(peer, record, is_truncated, &fault));
        return true;
    case RECORD_PORT:
        return on_port(peer, record);
    case RECORD_WATCH:
        on_watch(peer, record->port);
        return true;
    case RECORD_CLOSED:
        on_closed(peer, record);
        return true;
    case RECORD_TOPIC:
        return topic_on_interest(peer, record);
    case RECORD_MISSED:
        return publish_on_missed(peer, record);
    case RECORD_QUERY:
        return retained_on_query(peer, record);
    case RECORD_VALUE:
        return retained_on_value(peer, record, check_value(peer, record, is_truncated, &fault));
    case RECORD_PAGE_END:
        return retained_on_page_end(peer, record);
    case RECORD_BEGIN:
        outgoing_stream_on_begin(peer, record->serial);
        return true;
    case RECORD_PART:
        outgoing_stream_on_part(peer, record, check_value(peer, record, is_truncated, &fault));
        return true;
    case RECORD_READ:
        incoming_call_on_read(peer, record->serial, record->number);
        return true;
    case RECORD_CANCEL:
        incoming_call_on_cancel(peer, record->serial);
        return true;
    }
    return false;
}

bool incoming_read(struct peer_node *peer, struct reader *bytes) {
    struct broker *broker = peer->actor.broker;
    size_t largest = broker->limits.message_size;
    size_t room = account_has_room(&broker->account, largest) ? largest : MIN(largest, 1 << 16);
    struct reader body;
    enum byte_stream_result result;
    while ((result = byte_stream_next_record(&peer->stream, bytes, room, &body)) != BYTE_STREAM_NEED_MORE) {
        struct wire_record record;
        if (!record_parse(&record, body.at, reader_left(&body)) ||
            !on_record(peer, &record, result == BYTE_STREAM_TRUNCATED))
            return false;
    }
    return true;
}
