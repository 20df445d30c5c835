#include "daemon/delivery/watch.h"

#include "daemon/actor/broker.h"
#include "daemon/base/siphash.h"
#include "daemon/delivery/notification.h"
#include "daemon/delivery/send.h"
#include "daemon/dispatch/hub.h"
#include "proto/writer.h"

#include <stdlib.h>

struct watch {
    struct table_entry entry;
    struct list subject_link, listener_link;
    struct port *subject;
    struct message *notice; /* its port is the listener */
    enum watch_kind kind;
};

static void deliver_close_notice(struct message *notice, uint64_t port_id, const char *reason) {
    uint8_t bytes[NOTICE_PLACEHOLDER_SIZE]; /* enough for any reason, so it never grows */
    struct buffer text = {bytes, 0, sizeof bytes, false};
    write_map(&text, 2);
    write_text(&text, "closed");
    write_port(&text, port_id);
    write_text(&text, "reason");
    write_text(&text, reason);
    notification_deliver_instead(notice, value_of_buffer(&text));
}

/* Keyed: among the pairs of its own ports, a client could pick thousands that an open formula puts together.
 */
static uint64_t hash_of(enum watch_kind kind, const struct port *subject, const struct port *listener) {
    uint64_t parts[] = {subject->id, listener->id, kind};
    return siphash(subject->owner->broker->names.key, parts, sizeof parts);
}

static struct watch *find(enum watch_kind kind, struct port *subject, struct port *listener) {
    uint64_t hash = hash_of(kind, subject, listener);
    for (struct table_entry *entry = table_find(&subject->owner->broker->watches, hash);
         entry && entry->hash == hash; entry = entry->next) {
        struct watch *watch = container_of(entry, struct watch, entry);
        if (watch->kind == kind && watch->subject == subject && watch->notice->port == listener)
            return watch;
    }
    return NULL;
}

/* Frees the watch, and returns its notice. */
static struct message *dissolve(struct watch *watch) {
    struct message *notice = watch->notice;
    table_remove(&watch->subject->owner->broker->watches, &watch->entry);
    list_remove(&watch->subject_link);
    list_remove(&watch->listener_link);
    free(watch);
    return notice;
}

int watch_set(enum watch_kind kind, struct port *subject, struct port *listener, struct value response,
              struct fault *fault) {
    struct watch *earlier = find(kind, subject, listener);
    if (earlier && kind != WATCH_EXIT) /* the only one with a response to replace */
        return 0;
    struct watch *watch = malloc(sizeof *watch);
    if (!watch)
        return fault_no_memory(fault);
    *watch = (struct watch){.subject = subject, .kind = kind};
    int error = notification_new(listener, response, &watch->notice, fault);
    if (error) {
        free(watch);
        return error;
    }
    if (earlier)
        notification_discard(dissolve(earlier));
    table_add(&subject->owner->broker->watches, &watch->entry, hash_of(kind, subject, listener));
    list_append(&subject->watchers, &watch->subject_link);
    list_append(&listener->listening, &watch->listener_link);
    return 0;
}

void watch_clear(enum watch_kind kind, struct port *subject, struct port *listener) {
    struct watch *watch = find(kind, subject, listener);
    if (watch)
        notification_discard(dissolve(watch));
}

int watch_add(struct port *listener, uint64_t port_id, struct fault *fault) {
    struct broker *broker = listener->owner->broker;
    lock_scope(&broker->registry);
    if (relaxed_load(&listener->closed))
        return port_not_open(listener->id, fault);
    struct port *subject = port_map_find(&broker->ports, port_id);
    bool is_out_of_reach = subject && actor_is_route(subject->owner) && subject->owner->stopping &&
                           !hub_of(subject->owner)->is_unconfirmed;
    if (subject && !is_out_of_reach)
        return watch_set(WATCH_CLOSE, subject, listener, notification_placeholder(), fault);
    struct message *notice;
    int error = notification_new(listener, notification_placeholder(), &notice, fault);
    if (!error)
        deliver_close_notice(notice, port_id, error_name(is_out_of_reach ? ISO_E_UNREACHABLE : ISO_E_CLOSED));
    return error;
}

void watch_remove(struct port *listener, uint64_t port_id) {
    struct broker *broker = listener->owner->broker;
    lock_scope(&broker->registry);
    struct port *subject = port_map_find(&broker->ports, port_id);
    if (subject)
        watch_clear(WATCH_CLOSE, subject, listener);
}

void watch_announce_close(struct port *port, const char *reason) {
    list_each (link, &port->listening)
        notification_discard(dissolve(container_of(link, struct watch, listener_link)));
    watch_tell_watchers(port, reason);
}

void watch_tell_watchers(struct port *port, const char *reason) {
    list_each (link, &port->watchers) {
        struct watch *watch = container_of(link, struct watch, subject_link);
        enum watch_kind kind = watch->kind;
        struct message *notice = dissolve(watch);
        if (kind == WATCH_CLOSE)
            deliver_close_notice(notice, port->id, reason);
        else if (kind == WATCH_EXIT)
            notification_deliver(notice);
        else
            notification_discard(notice);
    }
}

void watch_announce_error(struct port *control, struct value report, bool is_last) {
    struct broker *broker = control->owner->broker;
    list_each (link, &control->watchers) {
        struct watch *watch = container_of(link, struct watch, subject_link);
        if (watch->kind != WATCH_ERROR)
            continue;
        if (!is_last) {
            int error =
                send_from_daemon(broker, broker->identity, watch->notice->to, report, IF_FULL_OVERFLOW);
            if (error)
                post_count_unsent_notice(broker, watch->notice->to, error, "the report of an error");
            continue;
        }
        struct message *slot = dissolve(watch), *notice = message_new(report, NULL, 0);
        if (!notice) {
            notification_discard(slot);
            continue;
        }
        /* The report takes the place, and the slot, of the nil that kept it. */
        notice->port = slot->port;
        notice->to = slot->to;
        notice->sender = slot->sender;
        notice->holds_slot = true;
        notice->context = slot->context;
        message_free(slot);
        notification_deliver(notice);
    }
}

void watch_forget(struct port *port) {
    list_each (link, &port->watchers)
        notification_discard(dissolve(container_of(link, struct watch, subject_link)));
}
