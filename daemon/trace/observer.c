#include "daemon/actor/observer.h"

#include "daemon/dispatch/hub.h"
#include "proto/utf8.h"

#include <stdlib.h>

enum { CAUSE_LIMIT = 1000 };

/* Past a hub, it is known which member got the message, and those who follow the others are done with it. */
static struct trace_mark mark_at(const struct handler *handler, struct trace_mark mark, size_t name_size) {
    return name_size && !handler->type->is_hub ? (struct trace_mark){.serial = mark.serial} : mark;
}

static struct occurrence about(enum occurrence_kind kind, const struct handler *receiver,
                               const struct message *message) {
    return (struct occurrence){.kind = kind,
                               .to = party_of(receiver),
                               .name = message_name(message),
                               .name_size = message->name_size,
                               .port = message->to,
                               .mark = mark_at(receiver, message->mail.mark, message->name_size),
                               .is_call = message->is_call,
                               .value = message_value(message)};
}

/* A port's names and a hub's members are the registry's, which cannot be taken under a handler's lock. So
 * who follows a message for their sake is decided here, and goes with it. */
void observe_send(struct handler *sender, struct message *message) {
    struct broker *broker = sender->broker;
    acquaintance_make(sender);
    message->mail.mark.serial = trace_next_serial(broker);
    if ((message->name_size && !message->port->is_standing) || !relaxed_load(&broker->tracing.has_filters))
        return;
    lock_scope(&broker->registry);
    message->mail.mark.followers = trace_followers(message->port);
}

void observe_post(struct handler *sender, const struct message *message) {
    struct handler *receiver = message->port->owner;
    struct occurrence posted = about(OCCURRED_POSTED, receiver, message);
    struct acquaintance copy;
    if (sender)
        posted.from = party_of(sender);
    else
        acquaintance_recall(receiver->broker, message->sender, &copy, &posted.from);
    trace_tell(receiver->broker, &posted);
    if (!receiver->type->is_hub)
        trace_count(receiver->broker, &posted);
}

void observe_passing_on(const struct message *message) {
    struct handler *member = message->port->owner;
    struct occurrence posted = about(OCCURRED_POSTED, member, message);
    struct acquaintance copy;
    acquaintance_recall(member->broker, message->sender, &copy, &posted.from);
    trace_count(member->broker, &posted);
}

void observe_take(struct handler *receiver, const struct message *message) {
    trace_note_take(receiver->broker, message);
}

/* With the registry held, for a message that may be older than the trace. */
static void look_into(struct broker *broker, const struct message *message, struct acquaintance *copy,
                      struct occurrence *occurrence) {
    acquaintance_look_up(broker, message->sender.handler);
    acquaintance_recall(broker, message->sender, copy, &occurrence->from);
    struct port *port = message->mail.mark.serial || message->name_size || !is_traced(broker)
                            ? NULL
                            : port_map_find(&broker->ports, message->to);
    if (port)
        occurrence->mark.followers = trace_followers(port);
}

void observe_finish(struct handler *receiver, const struct message *message) {
    struct broker *broker = receiver->broker;
    struct occurrence handled = about(OCCURRED_HANDLED, receiver, message);
    struct acquaintance copy;
    handled.duration = trace_since_take(broker, message);
    handled.cause = handler_is_closed(receiver) ? "its receiver ended meanwhile" : NULL;
    if (!acquaintance_recall(broker, message->sender, &copy, &handled.from) || !handled.mark.serial) {
        lock_scope(&broker->registry);
        look_into(broker, message, &copy, &handled);
    }
    trace_tell(broker, &handled);
}

static struct occurrence about_call(enum occurrence_kind kind, const struct request *call) {
    uint64_t began = call->deadline.key == NEVER
                         ? call->began
                         : call->deadline.key - (uint64_t)call->timeout_ms * MILLISECOND;
    return (struct occurrence){.kind = kind,
                               .name = call->name,
                               .name_size = call->name_size,
                               .port = call->port,
                               .mark = call->mail.mark,
                               .duration = clock_now() - began};
}

void observe_reply(struct handler *callee, const struct request *call, const char *text, size_t text_size,
                   const struct value *value) {
    struct occurrence replied = about_call(OCCURRED_REPLIED, call);
    char *cause = text ? utf8_copy(text, text_size, CAUSE_LIMIT) : NULL;
    replied.mark = mark_at(callee, replied.mark, call->name_size);
    replied.from = party_of(callee);
    replied.to = party_of(call->owner);
    replied.code = text ? ISO_E_FAILED : 0;
    replied.cause = cause;
    replied.reason = relaxed_load(&call->state) & REQUEST_ENDED ? "too late" : NULL;
    if (value)
        replied.value = *value;
    trace_tell(callee->broker, &replied);
    free(cause);
}

void observe_timeout(const struct request *call) {
    struct occurrence timed_out = about_call(OCCURRED_TIMED_OUT, call);
    struct fault fault;
    request_explain(call, &fault);
    timed_out.from = party_of(call->owner);
    timed_out.cause = fault.text;
    trace_tell(call->owner->broker, &timed_out);
}

static void tell_of_port(enum occurrence_kind kind, struct port *port, const char *reason) {
    if (port->is_control || port->is_standing)
        return;
    const struct name *name = !list_is_empty(&port->names)
                                  ? container_of(port->names.next, struct name, port_link)
                              : !list_is_empty(&port->memberships)
                                  ? container_of(port->memberships.next, struct member, port_link)->hub->name
                                  : NULL;
    trace_tell(port->owner->broker, &(struct occurrence){.kind = kind,
                                                         .to = party_of(port->owner),
                                                         .name = name ? name->text : NULL,
                                                         .name_size = name ? name->size : 0,
                                                         .port = port->id,
                                                         .mark.followers = trace_followers(port),
                                                         .label = *port->label ? port->label : NULL,
                                                         .reason = reason});
}

void observe_open(struct port *port) {
    tell_of_port(OCCURRED_OPENED, port, NULL);
}

void observe_close(struct port *port, const char *reason) {
    tell_of_port(OCCURRED_CLOSED, port, reason);
}

void observe_start(struct handler *isolate, struct handler *parent) {
    if (!is_traced(isolate->broker))
        return;
    struct occurrence started = {.kind = OCCURRED_STARTED, .to = party_of(isolate)};
    if (!parent->type->is_internal)
        started.from = party_of(parent);
    trace_tell(isolate->broker, &started);
}

static void keep_and_tell(struct broker *broker, enum shelf shelf, struct occurrence *occurrence) {
    if (is_traced(broker))
        trace_tell(broker, occurrence);
    occurrence->mark = (struct trace_mark){0};
    history_add(&broker->history, shelf, occurrence);
}

void observe_end(struct handler *isolate, enum shelf shelf, const char *reason, const char *cause) {
    struct broker *broker = isolate->broker;
    struct occurrence ended = {
        .kind = OCCURRED_ENDED, .to = party_of(isolate), .reason = reason, .cause = cause};
    /* Who follows a name wants to know why its holder went. */
    if (is_traced(broker))
        list_each (link, &isolate->ports)
            ended.mark.followers |= trace_followers(container_of(link, struct port, owner_link));
    keep_and_tell(broker, shelf, &ended);
}

void observe_departure(struct handler *handler) {
    if (relaxed_load(&handler->sent))
        acquaintance_make(handler);
}

void observe_dead_letter(struct handler *receiver, const struct message *message, const char *cause) {
    struct occurrence lost = about(OCCURRED_DEAD_LETTER, receiver, message);
    struct acquaintance copy;
    lost.cause = cause;
    look_into(receiver->broker, message, &copy, &lost);
    keep_and_tell(receiver->broker, SHELF_DEAD_LETTERS, &lost);
}

void observe_miss(struct handler *member, const struct message *message, bool is_first) {
    struct broker *broker = member->broker;
    struct occurrence miss = about(OCCURRED_REFUSED, member, message);
    struct acquaintance copy;
    acquaintance_recall(broker, message->sender, &copy, &miss.from);
    miss.code = ISO_E_FULL;
    miss.cause = "this member of the topic has no room, and misses its messages until it has";
    if (is_traced(broker))
        trace_count(broker, &miss);
    if (is_first)
        keep_and_tell(broker, SHELF_REFUSALS, &miss);
    else
        trace_tell(broker, &miss);
}

void observe_denial(struct handler *client, const char *name, size_t name_size, const struct fault *fault) {
    observe_refusal(client->broker, client, &(struct refused){.to = {0, name, name_size}}, fault);
}

void observe_refusal(struct broker *broker, struct handler *sender, const struct refused *refused,
                     const struct fault *fault) {
    relaxed_add(&broker->refused, 1);
    relaxed_add(&broker->refusals[-fault->code], 1);
    struct occurrence refusal = {.kind = OCCURRED_REFUSED,
                                 .from = sender ? party_of(sender)
                                                : (struct party){"daemon", NULL, broker->identity},
                                 .code = fault->code,
                                 .cause = fault->text};
    if (refused) {
        refusal.name = refused->to.name;
        refusal.name_size = refusal.name && refused->to.name_size <= NAME_LIMIT ? refused->to.name_size : 0;
        refusal.port = refused->to.port;
        refusal.mark = refused->mark;
        refusal.is_call = refused->is_call;
        refusal.value = refused->value;
        if (refused->receiver)
            refusal.to = party_of(refused->receiver);
    }
    if (is_traced(broker))
        trace_count(broker, &refusal);
    keep_and_tell(broker, SHELF_REFUSALS, &refusal);
}
