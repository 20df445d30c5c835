#include "daemon/cluster/relay/outgoing.h"

#include "daemon/cluster/relay/jobs.h"
#include "daemon/cluster/relay/publish.h"
#include "daemon/cluster/relay/queue_post.h"
#include "daemon/delivery/call.h"
#include "daemon/delivery/dead_letter.h"
#include "daemon/delivery/receive.h"
#include "daemon/delivery/send.h"

#include <stdlib.h>
#include <sys/param.h>

/* The node is not told when a lookup is cancelled, so a long wait is a series of waits of this length. */
enum { LONGEST_WAIT_MS = 30000 };

/* A message that is blocked on the other node, or a *question* that awaits its answer: a call, a job, a
 * lookup or a route's check of its name. A question takes one of the peer's slots. Exactly one pointer is
 * set. */
struct pending {
    struct table_entry entry;
    struct list link;
    uint64_t serial;
    struct message *message;
    struct request *call, *lookup; /* `lookup` is retained */
    struct route *route;           /* retained */
};

static void add_pending(struct peer_node *peer, struct table *table, struct pending *pending) {
    table_add(table, &pending->entry, hash_id(pending->serial));
    list_append(&peer->pending, &pending->link);
}

static void remove_pending(struct table *table, struct pending *pending) {
    table_remove(table, &pending->entry);
    list_remove(&pending->link);
    free(pending);
}

/* Returns NULL on failure. If `call` is NULL, the caller then sets `lookup` or `route`. */
static struct pending *add_question(struct peer_node *peer, uint64_t serial, struct request *call,
                                    struct fault *fault) {
    if (slot_reserve(&peer->actor, fault))
        return NULL;
    struct pending *pending = malloc(sizeof *pending);
    if (!pending) {
        slot_release(&peer->actor);
        (void)fault_no_memory(fault);
        return NULL;
    }
    *pending = (struct pending){.serial = serial, .call = call};
    add_pending(peer, &peer->unanswered, pending);
    return pending;
}

static void free_question(struct peer_node *peer, struct pending *pending) {
    if (pending->lookup)
        request_release(pending->lookup);
    if (pending->route)
        actor_release(&pending->route->hub.actor);
    slot_release(&peer->actor);
    remove_pending(&peer->unanswered, pending);
}

/* Returns at least 1, or 0 if the request has no deadline. */
static uint64_t milliseconds_left(const struct request *request) {
    uint64_t now = clock_now(), end = request->deadline.key;
    return end == NEVER ? 0 : (end - MIN(now, end)) / MILLISECOND + 1;
}

/* Ports */

bool outgoing_announce_port(struct peer_node *peer, uint64_t port_id) {
    struct port *port = port_map_acquire(&peer->actor.broker->ports, port_id);
    if (!port)
        return false;
    bool is_queue = port_leads_to_queue(port);
    struct route *route = route_of(port->owner);
    const char *node = NULL;
    if (route) {
        node = route->is_open && !route->name_size && route->peer != peer ? route->peer->remote.node : NULL;
    } else if (!port->is_control && !identity_is_remote(port->owner->identity)) {
        port->is_exported = true;
        node = peer->bridge->self.from.node;
    }
    if (node)
        peer_write(peer, &(struct wire_record){.kind = RECORD_PORT,
                                               .port = port_id,
                                               .text = node,
                                               .text_size = strlen(node),
                                               .number = is_queue});
    port_release(port);
    return is_queue;
}

void outgoing_announce_ports_in(struct peer_node *peer, struct value value) {
    struct reader reader = reader_of(value.data, value.size);
    uint64_t last = 0;
    for (struct token token; reader_next(&reader, &token);)
        if (token.type == TOKEN_PORT && token.uint != last)
            outgoing_announce_port(peer, last = token.uint);
}

/* Messages */

static struct route *route_of_message(const struct message *message) {
    return message->membership ? route_of(message->membership->proxy_port->owner) : NULL;
}

/* Makes a dead letter of a message taken from the peer's mailbox, and returns how many posts that was. The
 * caller logs them. A call is ended separately. */
static size_t drop_unlogged(struct peer_node *peer, struct message *message, struct loss loss) {
    if (is_queue_post(message->call)) {
        queue_post_end(message, &loss);
        return 0;
    }
    struct route *route = route_of_message(message);
    peer->traffic.lost += !message->is_call;
    if (route)
        message->to = route->hub.port->id;
    registry_scope(peer->actor.broker);
    return dead_letter_unlogged(route ? &route->hub.actor : &peer->actor, message, loss);
}

/* For a message that was never sent, or that the node has refused. */
static void drop_undelivered(struct peer_node *peer, struct message *message, const struct fault *fault) {
    struct loss loss = {.code = fault->code, .cause = fault->text};
    log_dead_letters(&peer->actor, drop_unlogged(peer, message, loss), loss);
}

/* Ends an unconfirmed message. `fault` is NULL if the node has accepted it. */
static void release_message(struct peer_node *peer, struct message *message, const struct fault *fault) {
    peer->unconfirmed_bytes -= message_cost(message);
    if (fault) {
        drop_undelivered(peer, message, fault);
    } else if (is_queue_post(message->call)) {
        queue_post_end(message, NULL);
    } else {
        count_finished(message);
        message_free(message);
    }
}

/* For a message about which the node will say nothing more. Returns as drop_unlogged does. */
static size_t drop_unconfirmed(struct peer_node *peer, struct message *message, struct loss loss) {
    peer->unconfirmed_bytes -= message_cost(message);
    return drop_unlogged(peer, message, loss);
}

static bool is_port_open(struct broker *broker, uint64_t id) {
    struct port *port = port_map_acquire(&broker->ports, id);
    if (port)
        port_release(port);
    return port != NULL;
}

/* Forwards the notification {"closed": port, "reason": text} of a watch that the node has set. */
static void send_close_notification(struct peer_node *peer, const struct message *notification) {
    struct reader reader = reader_of(message_value(notification).data, notification->size);
    struct token map, key, port, reason;
    if (reader_next(&reader, &map) && reader_next(&reader, &key) &&
        reader_expect(&reader, &port, TOKEN_PORT) && reader_next(&reader, &key) &&
        reader_expect(&reader, &reason, TOKEN_STR))
        peer_write(peer, &(struct wire_record){.kind = RECORD_CLOSED,
                                               .port = port.uint,
                                               .number = is_port_open(peer->actor.broker, port.uint),
                                               .text = (const char *)reason.bytes,
                                               .text_size = reason.size});
}

/* Moves the membership back to the message, so that the route's window does not wait for the reply. */
static struct request *detach_call(struct peer_node *peer, struct message *message) {
    struct request *call = call_detach(message);
    if (call) {
        lock_scope(&peer->actor.lock);
        message->membership = call->membership;
        call->membership = NULL;
    }
    return call;
}

static int check_is_up(struct peer_node *peer, struct fault *fault) {
    if (peer->state == PEER_UP)
        return 0;
    return peer_open_for_send(peer->bridge, peer->remote.node, false, &(struct peer_node *){NULL}, fault);
}

/* A message must come from a route, which sets `membership`, or be a topic's copy, which has a name. */
static int check_sendable(struct peer_node *peer, const struct message *message, struct fault *fault) {
    if (!message->membership && (!message->name_size || message->is_call))
        return fault_set(fault, ISO_E_INVALID, "that port is the bridge's own; send to NAME@%s",
                         peer->remote.node);
    return check_is_up(peer, fault);
}

/* Only this node times a call that would lose its timeout as a stream. If that passes, it cancels the call.
 */
static uint64_t timeout_for_node(const struct request *call) {
    return call->stream && !call->stream->has_own_timeout ? 0 : milliseconds_left(call);
}

static void write_message(struct peer_node *peer, const struct message *message, const struct request *call,
                          uint64_t publish_serial) {
    struct route *route = route_of_message(message);
    struct wire_record record = {.kind = call    ? (call->stream ? RECORD_CALL_FOR_PARTS : RECORD_CALL)
                                         : route ? RECORD_POST
                                                 : RECORD_PUBLISH,
                                 .serial = message->context,
                                 .port = route && !route->name_size ? route->hub.port->id : 0,
                                 .text = message_name(message),
                                 .text_size = route ? route->name_size : message->name_size,
                                 .number = call    ? timeout_for_node(call)
                                           : route ? message->bounce
                                                   : publish_serial,
                                 .value = message_value(message),
                                 .identifier = message_method(message)};
    if (route)
        route->idle_heartbeats = 0;
    if (record.kind == RECORD_POST && message->bounce)
        outgoing_announce_port(peer, message->bounce);
    outgoing_announce_ports_in(peer, record.value);
    peer_write(peer, &record);
}

/* A job cannot bounce, and its answer confirms it, so its message is not kept. */
static void send_job(struct peer_node *peer, struct message *message, struct request *call) {
    uint64_t serial = ++peer->last_serial;
    struct fault fault;
    if (check_is_up(peer, &fault) || !add_question(peer, serial, call, &fault)) {
        remote_job_discard(peer);
        call_refuse(&peer->actor, call, &fault, false);
    } else {
        remote_job_write(peer, serial, message);
    }
    message_free(message);
}

void outgoing_send(struct peer_node *peer, struct message *message) {
    if (message->holds_slot) {
        send_close_notification(peer, message);
        actor_finish_message(&peer->actor, message);
        return;
    }
    if (publish_write_misses(peer, message)) {
        actor_finish_message(&peer->actor, message);
        return;
    }
    uint64_t publish_serial = publish_take_serial(message);
    struct request *call = detach_call(peer, message);
    struct fault fault;
    actor_detach_message(&peer->actor, message);
    if (is_remote_job(call)) {
        send_job(peer, message, call);
        return;
    }
    if (is_queue_post(call)) { /* it goes as a post, and its confirmation ends the call */
        call_exempt_from_close(&peer->actor, call);
        message->call = call;
        call = NULL;
    }
    message->context = ++peer->last_serial;
    if (check_sendable(peer, message, &fault) ||
        (call && !add_question(peer, message->context, call, &fault))) {
        if (call)
            call_refuse(&peer->actor, call, &fault, false);
        drop_undelivered(peer, message, &fault);
        return;
    }
    if (call)
        call->callee_tag = message->context;
    write_message(peer, message, call, publish_serial);
    list_append(&peer->in_transit, &message->mail.link);
    peer->in_transit_bytes += message_cost(message);
    peer->unconfirmed_bytes += message_cost(message);
    peer->traffic.sent++;
}

/* Removes and returns the oldest message in transit, unless its serial is greater than `serial`. */
static struct message *pop_in_transit(struct peer_node *peer, uint64_t serial) {
    struct message *message = list_first(&peer->in_transit, struct message, mail.link);
    if (!message || message->context > serial)
        return NULL;
    list_remove(&message->mail.link);
    peer->in_transit_bytes -= message_cost(message);
    return message;
}

/* Consecutive messages of one route are reported to it together, so that it wakes its senders only once. */
void outgoing_on_accepted(struct peer_node *peer, uint64_t serial) {
    for (struct message *message = pop_in_transit(peer, serial); message;) {
        struct membership *membership = message->membership;
        struct work_done done = {0};
        for (; message && message->membership == membership; message = pop_in_transit(peer, serial)) {
            done.messages++;
            done.bytes += message_cost(message);
            message->membership = NULL;
            release_message(peer, message, NULL);
        }
        if (membership)
            membership->ops->on_finished(membership, done);
    }
}

/* A record about one message implies that the earlier messages still in transit were accepted. */
static struct message *accept_before_and_pop(struct peer_node *peer, uint64_t serial) {
    if (serial)
        outgoing_on_accepted(peer, serial - 1);
    return pop_in_transit(peer, serial);
}

bool outgoing_on_blocked(struct peer_node *peer, uint64_t serial) {
    struct message *message = accept_before_and_pop(peer, serial);
    if (!message)
        return false;
    /* A topic's copy is not kept, because no route's window would bound how many there are. */
    struct pending *pending = message->membership ? malloc(sizeof *pending) : NULL;
    if (!pending) {
        struct fault fault;
        fault_format(&fault, ISO_E_LIMIT, "out of memory; node \"%s\" may have stored the post",
                     peer->remote.node);
        release_message(peer, message, is_queue_post(message->call) ? &fault : NULL);
        return true;
    }
    *pending = (struct pending){.serial = serial, .message = message};
    add_pending(peer, &peer->blocked, pending);
    return true;
}

void outgoing_on_progress(struct peer_node *peer, uint64_t serial) {
    struct pending *pending = table_get(&peer->blocked, hash_id(serial), struct pending, entry);
    struct membership *membership = pending ? pending->message->membership : NULL;
    if (membership)
        membership->ops->on_finished(membership, (struct work_done){0});
}

static void explain_remote_error(const struct peer_node *peer, const struct wire_record *record,
                                 struct fault *fault) {
    fault_format(fault, record->error ? record->error : ISO_E_FAILED, "on node \"%s\": %.*s",
                 peer->remote.node, (int)record->text_size, record->text);
}

void outgoing_on_outcome(struct peer_node *peer, const struct wire_record *record) {
    struct pending *pending = table_get(&peer->blocked, hash_id(record->serial), struct pending, entry);
    struct message *message = pending ? pending->message : accept_before_and_pop(peer, record->serial);
    struct fault fault;
    if (pending)
        remove_pending(&peer->blocked, pending);
    if (!message)
        return;
    if (record->error)
        explain_remote_error(peer, record, &fault);
    if (record->error == ISO_E_NOT_FOUND && route_of_message(message))
        route_check_name(route_of_message(message));
    release_message(peer, message, record->error ? &fault : NULL);
}

/* Lookups */

static void send_lookup(struct peer_node *peer, const struct pending *pending) {
    const struct request *lookup = pending->lookup;
    const char *name = lookup ? lookup->name : pending->route->hub.name->text;
    uint64_t wait_ms = !lookup || !lookup->timeout_ms  ? 0
                       : lookup->deadline.key == NEVER ? LONGEST_WAIT_MS
                                                       : MIN(milliseconds_left(lookup), LONGEST_WAIT_MS);
    peer_write(peer, &(struct wire_record){.kind = RECORD_LOOKUP,
                                           .serial = pending->serial,
                                           .text = name,
                                           .text_size = strcspn(name, "@"),
                                           .number = wait_ms});
}

int outgoing_look_up(struct peer_node *peer, struct request *lookup, struct fault *fault) {
    struct pending *pending = add_question(peer, ++peer->last_serial, NULL, fault);
    if (!pending)
        return fault->code;
    pending->lookup = request_retain(lookup);
    request_begin(lookup, lookup->timeout_ms ? deadline_after(clock_now(), lookup->timeout_ms) : NEVER);
    send_lookup(peer, pending);
    actor_wake(&peer->actor);
    return 0;
}

int outgoing_check_name(struct route *route, struct fault *fault) {
    struct peer_node *peer = route->peer;
    struct pending *pending = add_question(peer, ++peer->last_serial, NULL, fault);
    if (!pending)
        return fault->code;
    actor_retain(&route->hub.actor);
    pending->route = route;
    send_lookup(peer, pending);
    return 0;
}

void outgoing_resend_lookups(struct peer_node *peer) {
    list_for_each (pending, &peer->pending, struct pending, link)
        send_lookup(peer, pending);
}

/* While the node is up, its answer frees an ended lookup instead. */
void outgoing_drop_ended_lookups(struct peer_node *peer) {
    if (peer->state == PEER_DOWN)
        list_for_each (pending, &peer->pending, struct pending, link)
            if (request_has_ended(pending->lookup))
                free_question(peer, pending);
}

/* Answers and failures */

struct request *outgoing_find_call(struct peer_node *peer, uint64_t serial) {
    struct pending *pending = table_get(&peer->unanswered, hash_id(serial), struct pending, entry);
    return pending && !is_remote_job(pending->call) ? pending->call : NULL;
}

static void fail_question(struct peer_node *peer, struct pending *pending, const struct fault *fault,
                          bool was_delivered) {
    if (is_remote_job(pending->call))
        remote_job_on_silence(peer, pending->call, fault);
    else if (pending->call)
        call_refuse(&peer->actor, pending->call, fault, was_delivered);
    else if (pending->lookup)
        request_end(pending->lookup, fault->code, NULL, strdup(fault->text));
    else
        route_on_name_checked(pending->route, 0, false, fault);
    free_question(peer, pending);
}

static void answer_question(struct peer_node *peer, struct pending *pending,
                            const struct wire_record *record) {
    if (pending->lookup)
        route_on_found(peer, record->port, pending->lookup->name);
    if (pending->call)
        call_reply(&peer->actor, pending->call, record->value.data ? record->value : VALUE_NIL);
    else if (pending->lookup)
        request_end_with_port(pending->lookup, record->port);
    else
        route_on_name_checked(pending->route, record->port, record->number != 0, &(struct fault){0});
    free_question(peer, pending);
}

void outgoing_on_answer(struct peer_node *peer, const struct wire_record *record,
                        const struct fault *value_error) {
    struct pending *pending = table_get(&peer->unanswered, hash_id(record->serial), struct pending, entry);
    struct fault fault;
    if (!pending)
        return;
    if (is_remote_job(pending->call)) {
        remote_job_on_answer(peer, pending->call, record, value_error);
        free_question(peer, pending);
    } else if (record->kind == RECORD_REPLY && value_error) {
        fail_question(peer, pending, value_error, true);
    } else if (record->kind == RECORD_REPLY) {
        answer_question(peer, pending, record);
    } else if (pending->call && record->identifier.size &&
               call_name_failure(pending->call, record->identifier, &fault)) {
        fail_question(peer, pending, &fault, true);
    } else if (pending->call && record->error == ISO_E_FAILED) {
        call_fail(&peer->actor, pending->call, record->text, record->text_size,
                  record->value.data && !value_error ? &record->value : NULL);
        free_question(peer, pending);
    } else if (pending->lookup && record->error == ISO_E_TIMEOUT && !request_has_ended(pending->lookup)) {
        send_lookup(peer, pending);
    } else {
        explain_remote_error(peer, record, &fault);
        fail_question(peer, pending, &fault, record->number);
    }
}

void outgoing_fail_all(struct peer_node *peer, const struct fault *fault) {
    struct loss loss = {fault->code, fault->text, true};
    size_t lost = 0;
    list_for_each (pending, &peer->pending, struct pending, link) {
        if (pending->message) {
            lost += drop_unconfirmed(peer, pending->message, loss);
            remove_pending(&peer->blocked, pending);
        } else if (!pending->lookup || !pending->lookup->timeout_ms) {
            fail_question(peer, pending, fault, true);
        }
    }
    for (struct message *message; (message = pop_in_transit(peer, UINT64_MAX));)
        lost += drop_unconfirmed(peer, message, loss);
    log_dead_letters(&peer->actor, lost, loss);
}

void outgoing_fail_lookups(struct peer_node *peer) {
    struct fault fault;
    fault_format(&fault, ISO_E_UNREACHABLE, "this daemon is stopping");
    list_for_each (pending, &peer->pending, struct pending, link)
        fail_question(peer, pending, &fault, false);
}
