#include "daemon/cluster/outgoing.h"

#include "daemon/delivery/call.h"
#include "daemon/delivery/dead_letter.h"
#include "daemon/delivery/receive.h"
#include "daemon/delivery/send.h"

#include <stdlib.h>
#include <sys/param.h>

/* The node is asked to wait only so long for a name, since it is not told when the lookup is given up. */
enum { LONGEST_WAIT_MS = 30000 };

/* A message that is held, or a question that awaits its answer. Just one of the pointers is set. */
struct pending {
    struct table_entry entry;
    struct list link;
    uint64_t serial;
    struct message *message;
    struct request *call, *lookup; /* the second is retained */
    struct route *route;           /* retained */
};

static struct pending *pending_at(struct list *link) {
    return container_of(link, struct pending, link);
}

static struct pending *find(struct table *table, uint64_t serial) {
    struct table_entry *entry = table_find(table, hash_id(serial));
    return entry ? container_of(entry, struct pending, entry) : NULL;
}

static void enlist(struct peer *peer, struct table *table, struct pending *pending) {
    table_add(table, &pending->entry, hash_id(pending->serial));
    list_append(&peer->pending, &pending->link);
}

static void delist(struct table *table, struct pending *pending) {
    table_remove(table, &pending->entry);
    list_remove(&pending->link);
    free(pending);
}

static int await_answer(struct peer *peer, struct pending question, struct pending **out,
                        struct fault *fault) {
    int error = slot_reserve(&peer->actor, fault);
    if (error)
        return error;
    if (!(*out = malloc(sizeof **out))) {
        slot_release(&peer->actor);
        return fault_no_memory(fault);
    }
    **out = question;
    enlist(peer, &peer->awaited, *out);
    return 0;
}

static void stop_awaiting(struct peer *peer, struct pending *pending) {
    if (pending->lookup)
        request_release(pending->lookup);
    if (pending->route)
        actor_release(&pending->route->hub.actor);
    slot_release(&peer->actor);
    delist(&peer->awaited, pending);
}

/* At least 1, or 0 if it has no deadline. */
static uint64_t milliseconds_left(const struct request *request) {
    uint64_t now = clock_now(), end = request->deadline.key;
    return end == NEVER ? 0 : (end - MIN(now, end)) / MILLISECOND + 1;
}

/* Ports */

void outgoing_introduce(struct peer *peer, uint64_t port_id) {
    struct port *port = port_map_acquire(&peer->actor.broker->ports, port_id);
    if (!port)
        return;
    struct route *route = route_of(port->owner);
    const char *home = NULL;
    if (route) {
        home = route->is_open && !route->name_size && route->peer != peer ? route->peer->far.node : NULL;
    } else if (!port->is_control && !identity_is_remote(port->owner->identity)) {
        port->is_exported = true;
        home = peer->bridge->self.from.node;
    }
    if (home)
        peer_write(peer, &(struct record){
                             .kind = RECORD_PORT, .port = port_id, .text = home, .text_size = strlen(home)});
    port_release(port);
}

void outgoing_introduce_all(struct peer *peer, struct value value) {
    struct reader reader = reader_of(value.data, value.size);
    uint64_t last = 0;
    for (struct token token; reader_next(&reader, &token);)
        if (token.type == TOKEN_PORT && token.uint != last)
            outgoing_introduce(peer, last = token.uint);
}

/* Messages */

static struct route *route_behind(const struct message *message) {
    return message->membership ? route_of(message->membership->source->owner) : NULL;
}

/* Of one that has left the peer's mailbox. A call ends by its answer, and a topic's copy has no bounce. */
static void lose(struct peer *peer, struct message *message, const struct fault *fault) {
    struct route *route = route_behind(message);
    peer->traffic.lost += !message->is_call;
    if (route)
        message->to = route->hub.port->id;
    registry_scope(peer->actor.broker);
    dead_letter(route ? &route->hub.actor : &peer->actor, message, fault->code, fault->text);
}

static void settle(struct peer *peer, struct message *message, const struct fault *fault) {
    peer->kept_bytes -= message_cost(message);
    if (fault)
        lose(peer, message, fault);
    else
        message_free(message);
}

static void send_notice(struct peer *peer, const struct message *notice) {
    struct reader reader = reader_of(message_value(notice).data, notice->size);
    struct token map, key, port, reason;
    if (reader_next(&reader, &map) && reader_next(&reader, &key) &&
        reader_expect(&reader, &port, TOKEN_PORT) && reader_next(&reader, &key) &&
        reader_expect(&reader, &reason, TOKEN_STR))
        peer_write(peer, &(struct record){.kind = RECORD_GONE,
                                          .port = port.uint,
                                          .text = (const char *)reason.bytes,
                                          .text_size = reason.size});
}

/* The route's window follows the message, and not its call. */
static struct request *detach_call(struct peer *peer, struct message *message) {
    struct request *call = call_detach(message);
    if (call) {
        lock_scope(&peer->actor.lock);
        message->membership = call->membership;
        call->membership = NULL;
    }
    return call;
}

static int check_sendable(struct peer *peer, const struct message *message, struct fault *fault) {
    if (!message->membership && (!message->name_size || message->is_call))
        return fault_set(fault, ISO_E_INVALID, "that port is the bridge's own; send to NAME@%s",
                         peer->far.node);
    if (peer->state != PEER_UP)
        return peer_reach(peer->bridge, peer->far.node, false, &(struct peer *){NULL}, fault);
    return 0;
}

static void write_message(struct peer *peer, const struct message *message, const struct request *call) {
    struct route *route = route_behind(message);
    struct record record = {.kind = call    ? RECORD_CALL
                                    : route ? RECORD_POST
                                            : RECORD_PUBLISH,
                            .serial = message->context,
                            .port = route && !route->name_size ? route->hub.port->id : 0,
                            .text = message_name(message),
                            .text_size = route ? route->name_size : message->name_size,
                            .number = call    ? milliseconds_left(call)
                                      : route ? message->bounce
                                              : message->missed,
                            .value = message_value(message)};
    if (route)
        route->idle_beats = 0;
    if (record.kind == RECORD_POST && message->bounce)
        outgoing_introduce(peer, message->bounce);
    outgoing_introduce_all(peer, record.value);
    peer_write(peer, &record);
}

void outgoing_send(struct peer *peer, struct message *message) {
    if (message->holds_slot) {
        send_notice(peer, message);
        actor_finish_message(&peer->actor, message);
        return;
    }
    struct request *call = detach_call(peer, message);
    struct pending *pending;
    struct fault fault;
    actor_detach_message(&peer->actor, message);
    message->context = ++peer->last_serial;
    if (check_sendable(peer, message, &fault) ||
        (call &&
         await_answer(peer, (struct pending){.serial = message->context, .call = call}, &pending, &fault))) {
        if (call)
            call_refuse(&peer->actor, call, &fault, false);
        lose(peer, message, &fault);
        return;
    }
    write_message(peer, message, call);
    list_append(&peer->unsettled, &message->mail.link);
    peer->unsettled_bytes += message_cost(message);
    peer->kept_bytes += message_cost(message);
    peer->traffic.sent++;
}

/* Takes out the oldest, if its serial is at most this. */
static struct message *pop_unsettled(struct peer *peer, uint64_t serial) {
    if (list_is_empty(&peer->unsettled))
        return NULL;
    struct message *message = container_of(peer->unsettled.next, struct message, mail.link);
    if (message->context > serial)
        return NULL;
    list_remove(&message->mail.link);
    peer->unsettled_bytes -= message_cost(message);
    return message;
}

/* A route is told once of a whole run of its messages, so that it lets in and wakes its senders once. */
void outgoing_heed_accepted(struct peer *peer, uint64_t serial) {
    for (struct message *message = pop_unsettled(peer, serial); message;) {
        struct membership *membership = message->membership;
        struct work_done done = {0};
        for (; message && message->membership == membership; message = pop_unsettled(peer, serial)) {
            done.messages++;
            done.calls += message->is_call;
            done.bytes += message_cost(message);
            message->membership = NULL;
            settle(peer, message, NULL);
        }
        if (membership)
            membership->ops->on_finished(membership, done);
    }
}

static struct message *pop_exactly(struct peer *peer, uint64_t serial) {
    if (serial)
        outgoing_heed_accepted(peer, serial - 1);
    return pop_unsettled(peer, serial);
}

bool outgoing_heed_held(struct peer *peer, uint64_t serial) {
    struct message *message = pop_exactly(peer, serial);
    if (!message)
        return false;
    /* Only a route's window bounds what is held. */
    struct pending *pending = message->membership ? malloc(sizeof *pending) : NULL;
    if (!pending) {
        settle(peer, message, NULL);
        return true;
    }
    *pending = (struct pending){.serial = serial, .message = message};
    enlist(peer, &peer->held, pending);
    return true;
}

static void explain(const struct peer *peer, const struct record *record, struct fault *fault) {
    fault_format(fault, record->error ? record->error : ISO_E_FAILED, "on node \"%s\": %.*s", peer->far.node,
                 (int)record->text_size, record->text);
}

void outgoing_heed_settled(struct peer *peer, const struct record *record) {
    struct pending *pending = find(&peer->held, record->serial);
    struct message *message = pending ? pending->message : pop_exactly(peer, record->serial);
    struct fault fault;
    if (pending)
        delist(&peer->held, pending);
    if (!message)
        return;
    if (record->error)
        explain(peer, record, &fault);
    if (record->error == ISO_E_NOT_FOUND && route_behind(message))
        route_doubt(route_behind(message));
    settle(peer, message, record->error ? &fault : NULL);
}

/* Lookups */

static void ask(struct peer *peer, const struct pending *pending) {
    const struct request *lookup = pending->lookup;
    const char *name = lookup ? lookup->name : pending->route->hub.name->text;
    uint64_t wait_ms = !lookup || !lookup->timeout_ms  ? 0
                       : lookup->deadline.key == NEVER ? LONGEST_WAIT_MS
                                                       : MIN(milliseconds_left(lookup), LONGEST_WAIT_MS);
    peer_write(peer, &(struct record){.kind = RECORD_LOOKUP,
                                      .serial = pending->serial,
                                      .text = name,
                                      .text_size = strcspn(name, "@"),
                                      .number = wait_ms});
}

int outgoing_look_up(struct peer *peer, struct request *lookup, struct fault *fault) {
    struct pending *pending = NULL;
    int error = await_answer(peer, (struct pending){.serial = ++peer->last_serial}, &pending, fault);
    if (error)
        return error;
    pending->lookup = request_retain(lookup);
    request_begin(lookup, lookup->timeout_ms ? deadline_after(clock_now(), lookup->timeout_ms) : NEVER);
    ask(peer, pending);
    actor_wake(&peer->actor);
    return 0;
}

int outgoing_confirm(struct route *route, struct fault *fault) {
    struct peer *peer = route->peer;
    struct pending *pending = NULL;
    int error = await_answer(peer, (struct pending){.serial = ++peer->last_serial}, &pending, fault);
    if (error)
        return error;
    actor_retain(&route->hub.actor);
    pending->route = route;
    ask(peer, pending);
    return 0;
}

void outgoing_ask_again(struct peer *peer) {
    list_each (link, &peer->pending)
        ask(peer, pending_at(link));
}

/* While the node is up, its answer does this. */
void outgoing_drop_ended_lookups(struct peer *peer) {
    if (peer->state == PEER_DOWN)
        list_each (link, &peer->pending)
            if (request_has_ended(pending_at(link)->lookup))
                stop_awaiting(peer, pending_at(link));
}

/* Endings */

static void fail(struct peer *peer, struct pending *pending, const struct fault *fault, bool was_delivered) {
    if (pending->call)
        call_refuse(&peer->actor, pending->call, fault, was_delivered);
    else if (pending->lookup)
        request_end(pending->lookup, fault->code, NULL, strdup(fault->text));
    else
        route_confirm(pending->route, 0, fault);
    stop_awaiting(peer, pending);
}

static void succeed(struct peer *peer, struct pending *pending, const struct record *record) {
    if (pending->call)
        call_reply(&peer->actor, pending->call, record->value.data ? record->value : VALUE_NIL);
    else if (pending->lookup)
        request_end_with_port(pending->lookup, record->port);
    else
        route_confirm(pending->route, record->port, &(struct fault){0});
    stop_awaiting(peer, pending);
}

void outgoing_heed_answer(struct peer *peer, const struct record *record, const struct fault *flaw) {
    struct pending *pending = find(&peer->awaited, record->serial);
    struct fault fault;
    if (!pending)
        return;
    if (record->kind == RECORD_REPLY && flaw) {
        fail(peer, pending, flaw, true);
    } else if (record->kind == RECORD_REPLY) {
        succeed(peer, pending, record);
    } else if (pending->call && record->error == ISO_E_FAILED) {
        call_fail(&peer->actor, pending->call, record->text, record->text_size,
                  record->value.data && !flaw ? &record->value : NULL);
        stop_awaiting(peer, pending);
    } else if (pending->lookup && record->error == ISO_E_TIMEOUT && !request_has_ended(pending->lookup)) {
        ask(peer, pending);
    } else {
        explain(peer, record, &fault);
        fail(peer, pending, &fault, record->number);
    }
}

void outgoing_fail_all(struct peer *peer, const struct fault *fault) {
    list_each (link, &peer->pending) {
        struct pending *pending = pending_at(link);
        if (pending->message) {
            settle(peer, pending->message, fault);
            delist(&peer->held, pending);
        } else if (!pending->lookup || !pending->lookup->timeout_ms) {
            fail(peer, pending, fault, true);
        }
    }
    for (struct message *message; (message = pop_unsettled(peer, UINT64_MAX));)
        settle(peer, message, fault);
}

void outgoing_forget_lookups(struct peer *peer) {
    struct fault fault;
    fault_format(&fault, ISO_E_UNREACHABLE, "this daemon is stopping");
    list_each (link, &peer->pending)
        fail(peer, pending_at(link), &fault, false);
}
