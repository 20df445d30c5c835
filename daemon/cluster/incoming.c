#include "daemon/cluster/incoming.h"

#include "daemon/cluster/outgoing.h"
#include "daemon/cluster/topic.h"
#include "daemon/delivery/lookup.h"
#include "daemon/delivery/refusal.h"
#include "daemon/delivery/send.h"
#include "daemon/delivery/watch.h"
#include "proto/validate.h"

#include <inttypes.h>
#include <stdio.h>
#include <sys/param.h>

enum { LONGEST_REASON = 24, LONGEST_ERROR = 3000, WAITING_OVERHEAD = 256 };

#define LARGEST_PORT_ID ((UINT64_C(1) << 53) - 1)

static void write_error(struct peer *peer, enum record_kind kind, uint64_t serial,
                        const struct fault *fault) {
    peer_write(peer, &(struct record){.kind = kind,
                                      .serial = serial,
                                      .error = fault->code,
                                      .text = fault->text,
                                      .text_size = strlen(fault->text)});
}

/* Who can be reached */

static bool is_exported(struct peer *peer, uint64_t port_id) {
    struct destination to;
    return !address_resolve(&peer->actor, &(struct address){.port = port_id}, &to, &(struct fault){0}) &&
           to.port->is_exported;
}

static int read_address(struct peer *peer, const struct record *record, struct address *to,
                        struct fault *fault) {
    *to = (struct address){record->port, record->text_size ? record->text : NULL, record->text_size};
    if (to->name)
        return bridge_check_export(peer->bridge, to->name, to->name_size, fault);
    return is_exported(peer, to->port) ? 0 : port_not_open(to->port, fault);
}

/* A bounce goes only to a port of the node's own, or it could reach any port here. */
static uint64_t read_bounce(struct peer *peer, uint64_t port_id) {
    struct port *port = port_id ? port_map_acquire(&peer->actor.broker->ports, port_id) : NULL;
    if (!port)
        return 0;
    struct route *route = route_of(port->owner);
    bool is_its_own = route && route->is_open && route->peer == peer && !route->name_size;
    port_release(port);
    return is_its_own ? port_id : 0;
}

/* Posts and calls */

static int64_t timeout_of(uint64_t milliseconds) {
    return (int64_t)MIN(milliseconds, INT32_MAX);
}

static int deliver(struct peer *peer, const struct record *record, struct blocked_send **waiting,
                   struct fault *fault) {
    struct actor *actor = &peer->actor;
    /* The node's windows bound what waits here, if it keeps to them. */
    bool may_wait = peer->waiting_bytes < actor->broker->limits.user_memory / 2;
    struct send send = {.value = record->value,
                        .timeout_ms = TIMEOUT_FOREVER,
                        .if_full = may_wait ? IF_FULL_WAIT : IF_FULL_FAIL};
    int error = read_address(peer, record, &send.to, fault);
    if (error) {
        record_refusal(actor, &(struct refused){0}, fault);
        return error;
    }
    if (record->kind == RECORD_POST) {
        send.bounce = read_bounce(peer, record->number);
        return send_post(actor, &send, waiting, fault);
    }
    struct request *call;
    send.timeout_ms = record->number ? timeout_of(record->number) : TIMEOUT_FOREVER;
    if (!(error = send_call(actor, &send, &call, waiting, fault)))
        call->tag = record->serial;
    return error;
}

static void take_message(struct peer *peer, const struct record *record, const struct fault *flaw) {
    struct blocked_send *waiting = NULL;
    struct fault fault;
    peer->taken_serial = record->serial;
    peer->traffic.received++;
    if (flaw)
        record_refusal(&peer->actor, &(struct refused){0}, flaw);
    else if (record->kind == RECORD_PUBLISH)
        topic_deliver(peer, record);
    else if (deliver(peer, record, &waiting, &fault))
        flaw = &fault;
    if (flaw)
        write_error(peer, record->kind == RECORD_CALL ? RECORD_FAILURE : RECORD_SETTLED, record->serial,
                    flaw);
    if (!waiting)
        return;
    waiting->tag = record->serial;
    waiting->sequence = peer->session;
    waiting->sender_cost = (uint32_t)(record->value.size + record->text_size + WAITING_OVERHEAD);
    peer->waiting_bytes += waiting->sender_cost;
    peer_write(peer, &(struct record){.kind = RECORD_HELD, .serial = record->serial});
}

void incoming_settle(struct peer *peer, struct blocked_send *blocked) {
    struct fault fault;
    peer->waiting_bytes -= blocked->sender_cost;
    if (blocked->sequence == peer->session && blocked->error && !blocked->is_call) {
        blocked_send_explain(blocked, &fault);
        write_error(peer, RECORD_SETTLED, blocked->tag, &fault);
    } else if (blocked->sequence == peer->session) {
        peer_write(peer, &(struct record){.kind = RECORD_SETTLED, .serial = blocked->tag});
    }
    blocked_send_free(blocked);
}

/* Lookups and answers */

static void write_found(struct peer *peer, uint64_t serial, uint64_t port_id) {
    outgoing_introduce(peer, port_id);
    peer_write(peer, &(struct record){.kind = RECORD_REPLY, .serial = serial, .port = port_id});
}

static void take_lookup(struct peer *peer, const struct record *record) {
    uint64_t port_id;
    struct request *wait;
    struct fault fault;
    if (bridge_check_export(peer->bridge, record->text, record->text_size, &fault) ||
        name_lookup(&peer->actor, record->text, record->text_size, timeout_of(record->number), &port_id,
                    &wait, &fault))
        write_error(peer, RECORD_FAILURE, record->serial, &fault);
    else if (wait)
        wait->tag = record->serial;
    else
        write_found(peer, record->serial, port_id);
}

static void write_ending(struct peer *peer, struct request *request) {
    struct record record = {.kind = RECORD_REPLY, .serial = request->tag};
    struct fault fault;
    if (request->value)
        record.value = request_value(request);
    if (request->error) {
        request_explain(request, &fault);
        record.kind = RECORD_FAILURE;
        record.error = request->error;
        record.text = request->text ? request->text : fault.text;
        record.text_size = strnlen(record.text, LONGEST_ERROR);
        record.number = request_was_delivered(request);
    }
    if (request->value)
        outgoing_introduce_all(peer, record.value);
    peer_write(peer, &record);
}

void incoming_answer(struct peer *peer, struct request *request) {
    struct fault fault;
    if (peer->state != PEER_UP) {
        /* Nobody is told, so no port in it becomes known abroad. */
    } else if (request->kind == REQUEST_CALL || request->error) {
        write_ending(peer, request);
    } else if (bridge_check_export(peer->bridge, request->name, request->name_size, &fault)) {
        write_error(peer, RECORD_FAILURE, request->tag, &fault);
    } else {
        write_found(peer, request->tag, request->port);
    }
    request_finish(request);
}

void incoming_cancel_all(struct peer *peer) {
    struct actor *actor = &peer->actor;
    for (;;) {
        lock_acquire(&actor->lock);
        struct list *first = list_is_empty(&actor->requests) ? NULL : actor->requests.next;
        lock_release(&actor->lock);
        if (!first)
            return;
        request_finish(container_of(first, struct request, mail.link));
    }
}

/* Ports */

static bool take_port(struct peer *peer, const struct record *record) {
    char node[NODE_LIMIT + 1];
    struct fault fault;
    if (!record->port || record->port > LARGEST_PORT_ID ||
        !node_name_is_valid(record->text, record->text_size))
        return false;
    snprintf(node, sizeof node, "%.*s", (int)record->text_size, record->text);
    if (route_add_port(peer->bridge, node, record->port, &fault)) {
        peer->lacks_ports = true;
        log_rate_limited(&peer->bridge->log, "%s", fault.text);
    }
    return true;
}

/* A watch that cannot be kept fires at once, since otherwise it never would. */
static void take_watch(struct peer *peer, uint64_t port_id) {
    struct fault fault;
    int error = is_exported(peer, port_id) ? watch_add(peer->port, port_id, &fault) : ISO_E_CLOSED;
    if (error)
        peer_write(peer, &(struct record){.kind = RECORD_GONE,
                                          .port = port_id,
                                          .text = error_name(error),
                                          .text_size = strlen(error_name(error))});
}

static void take_gone(struct peer *peer, const struct record *record) {
    char reason[LONGEST_REASON + 1];
    snprintf(reason, sizeof reason, "%.*s", (int)record->text_size, record->text);
    bool is_word = *reason && strspn(reason, "abcdefghijklmnopqrstuvwxyz_") == record->text_size;
    route_note_gone(peer, record->port, is_word ? reason : "closed");
}

/* Records */

/* Why the record's value cannot be taken, or NULL. */
static const struct fault *find_flaw(struct peer *peer, const struct record *record, enum piece piece,
                                     struct fault *fault) {
    struct broker *broker = peer->actor.broker;
    const char *node = peer->bridge->self.from.node;
    size_t size = record->value.size + (piece == PIECE_HEAD ? peer->stream.skipped : 0);
    bool lacks_ports = peer->lacks_ports;
    peer->lacks_ports = false;
    if (size > broker->limits.message_size)
        fault_format(fault, ISO_E_TOO_LARGE,
                     "the message is %zu bytes, past the limit message_size of node \"%s\" (%" PRIu64
                     " bytes)",
                     size, node, broker->limits.message_size);
    else if (piece == PIECE_HEAD)
        account_explain(&broker->account, fault);
    else if (lacks_ports)
        fault_format(fault, ISO_E_LIMIT,
                     "node \"%s\" has no room for another remote port (limit ports, %" PRIu64 ")", node,
                     broker->limits.ports);
    else if (!record->value.data || !validate_message(record->value.data, record->value.size, fault))
        return NULL;
    return fault;
}

static bool take_record(struct peer *peer, const struct record *record, enum piece piece) {
    struct fault fault;
    switch (record->kind) {
    case RECORD_POST:
    case RECORD_CALL:
    case RECORD_PUBLISH:
        take_message(peer, record, find_flaw(peer, record, piece, &fault));
        return true;
    case RECORD_ACCEPTED:
        outgoing_heed_accepted(peer, record->serial);
        return true;
    case RECORD_HELD:
        return outgoing_heed_held(peer, record->serial);
    case RECORD_SETTLED:
        outgoing_heed_settled(peer, record);
        return true;
    case RECORD_LOOKUP:
        take_lookup(peer, record);
        return true;
    case RECORD_REPLY:
    case RECORD_FAILURE:
        outgoing_heed_answer(peer, record, find_flaw(peer, record, piece, &fault));
        return true;
    case RECORD_PORT:
        return take_port(peer, record);
    case RECORD_WATCH:
        take_watch(peer, record->port);
        return true;
    case RECORD_GONE:
        take_gone(peer, record);
        return true;
    case RECORD_TOPIC:
        return topic_heed(peer, record);
    }
    return false;
}

bool incoming_read(struct peer *peer, struct reader *bytes) {
    struct broker *broker = peer->actor.broker;
    size_t largest = broker->limits.message_size;
    size_t room = account_has_room(&broker->account, largest) ? largest : MIN(largest, 1 << 16);
    struct reader body;
    for (enum piece piece; (piece = stream_next(&peer->stream, bytes, room, &body)) != PIECE_NONE;) {
        struct record record;
        if (!record_parse(&record, body.at, reader_left(&body)) || !take_record(peer, &record, piece))
            return false;
    }
    return true;
}
