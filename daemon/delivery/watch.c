#include "daemon/delivery/watch.h"

#include "daemon/actor/deferred.h"
#include "daemon/base/siphash.h"
#include "daemon/delivery/notification.h"
#include "daemon/delivery/refusal.h"
#include "daemon/delivery/send.h"
#include "proto/writer.h"

#include <stdlib.h>

struct watch {
    struct table_entry entry;
    struct list subject_link, listener_link;
    struct port *subject;         /* retained, since a deferred watch outlasts its close */
    struct message *notification; /* its port is the listener */
    enum watch_kind kind;
};

static void deliver_closed(struct message *notification, uint64_t port_id, const char *reason) {
    uint8_t bytes[NOTIFICATION_PLACEHOLDER_SIZE]; /* enough for any reason, so the buffer never grows */
    struct buffer text = {bytes, 0, sizeof bytes, false};
    write_map(&text, 2);
    write_text(&text, "closed");
    write_port(&text, port_id);
    write_text(&text, "reason");
    write_text(&text, reason);
    notification_deliver_instead(notification, value_of_buffer(&text));
}

/* The hash is keyed, or a client could pick thousands of pairs of its own ports that collide. */
static uint64_t hash_of(enum watch_kind kind, const struct port *subject, const struct port *listener) {
    uint64_t parts[] = {subject->id, listener->id, kind};
    return siphash(subject->owner->broker->names.key, parts, sizeof parts);
}

static struct watch *find(enum watch_kind kind, struct port *subject, struct port *listener) {
    struct broker *broker = subject->owner->broker;
    assert(registry_is_held(broker));
    table_for_each_match (watch, &broker->watches, hash_of(kind, subject, listener), struct watch, entry)
        if (watch->kind == kind && watch->subject == subject && watch->notification->port == listener)
            return watch;
    return NULL;
}

/* Frees the watch, and returns its notification. */
static struct message *end_watch(struct watch *watch) {
    struct message *notification = watch->notification;
    table_remove(&watch->subject->owner->broker->watches, &watch->entry);
    list_remove(&watch->subject_link);
    list_remove(&watch->listener_link);
    port_release(watch->subject);
    free(watch);
    return notification;
}

int watch_set(enum watch_kind kind, struct port *subject, struct port *listener, struct value response,
              struct fault *fault) {
    struct watch *earlier = find(kind, subject, listener);
    if (earlier && kind != WATCH_EXIT) /* no other kind has a response to replace */
        return 0;
    struct watch *watch = malloc(sizeof *watch);
    if (!watch)
        return fault_no_memory(fault);
    *watch = (struct watch){.subject = subject, .kind = kind};
    int error = notification_new(listener, response, &watch->notification, fault);
    if (error) {
        free(watch);
        return error;
    }
    if (earlier)
        notification_discard(end_watch(earlier));
    table_add(&subject->owner->broker->watches, &watch->entry, hash_of(kind, subject, listener));
    list_append(&port_retain(subject)->watchers, &watch->subject_link);
    list_append(&listener->listening, &watch->listener_link);
    return 0;
}

void watch_clear(enum watch_kind kind, struct port *subject, struct port *listener) {
    struct watch *watch = find(kind, subject, listener);
    if (watch)
        notification_discard(end_watch(watch));
}

static bool is_abandoned(struct actor *owner) {
    return owner->ops->is_abandoned && owner->ops->is_abandoned(owner);
}

static int add(struct port *listener, uint64_t port_id, bool fires_if_abandoned, struct fault *fault) {
    struct broker *broker = listener->owner->broker;
    registry_scope(broker);
    if (relaxed_load(&listener->closed))
        return port_not_open(listener->id, fault);
    /* The watchers of an unreachable port have been notified already, and a new one is notified at once. */
    struct port *subject = port_map_find(&broker->ports, port_id);
    if (subject && fires_if_abandoned && is_abandoned(subject->owner))
        subject = NULL;
    if (subject && check_refusing(subject, fault) != ISO_E_UNREACHABLE)
        return watch_set(WATCH_CLOSE, subject, listener, notification_placeholder(), fault);
    struct message *notification;
    int error = notification_new(listener, notification_placeholder(), &notification, fault);
    if (!error)
        deliver_closed(notification, port_id, error_name(subject ? ISO_E_UNREACHABLE : ISO_E_CLOSED));
    return error;
}

int watch_add(struct port *listener, uint64_t port_id, struct fault *fault) {
    return add(listener, port_id, true, fault);
}

int watch_add_for_next_end(struct port *listener, uint64_t port_id, struct fault *fault) {
    return add(listener, port_id, false, fault);
}

void watch_remove(struct port *listener, uint64_t port_id) {
    struct broker *broker = listener->owner->broker;
    registry_scope(broker);
    struct port *subject = port_map_find(&broker->ports, port_id);
    if (subject)
        watch_clear(WATCH_CLOSE, subject, listener);
}

static void notify(struct list *subject_link, const char *reason) {
    struct watch *watch = container_of(subject_link, struct watch, subject_link);
    uint64_t watched_id = watch->subject->id; /* another port's, after watch_notify_along_with */
    registry_spend(watch->subject->owner->broker, 2);
    if (watch->kind == WATCH_CLOSE)
        deliver_closed(end_watch(watch), watched_id, reason);
    else if (watch->kind == WATCH_EXIT)
        notification_deliver(end_watch(watch));
    else
        notification_discard(end_watch(watch));
}

/* The rest of a port's watches, if they are too many for one hold of the registry. */
struct watch_job {
    struct deferred_job job;
    char reason[];
};

static void process(struct deferred_job *job, struct list *item) {
    notify(item, container_of(job, struct watch_job, job)->reason);
}

/* Returns false if out of memory. */
static bool defer(struct port *subject, const char *reason) {
    size_t reason_size = strlen(reason) + 1;
    struct watch_job *rest = malloc(sizeof *rest + reason_size);
    if (!rest)
        return false;
    *rest = (struct watch_job){{.process = process}};
    memcpy(rest->reason, reason, reason_size);
    broker_defer(subject->owner->broker, &rest->job, &subject->watchers);
    return true;
}

void watch_notify_all(struct port *subject, const char *reason) {
    list_for_each (watch, &subject->watchers, struct watch, subject_link) {
        if (registry_is_overdrawn(subject->owner->broker) && defer(subject, reason))
            return;
        notify(&watch->subject_link, reason);
    }
}

void watch_notify_along_with(struct port *subject, struct port *closing) {
    assert(registry_is_held(subject->owner->broker));
    list_move_all(&closing->watchers, &subject->watchers);
}

void watch_clear_on_subject(struct port *subject) {
    list_for_each (watch, &subject->watchers, struct watch, subject_link)
        notification_discard(end_watch(watch));
}

void watch_clear_of_listener(struct port *listener) {
    list_for_each (watch, &listener->listening, struct watch, listener_link)
        notification_discard(end_watch(watch));
}

bool watch_report_error(struct port *control, struct value report, bool is_last) {
    bool has_listener = false;
    struct broker *broker = control->owner->broker;
    list_for_each (watch, &control->watchers, struct watch, subject_link) {
        if (watch->kind != WATCH_ERROR)
            continue;
        has_listener |= watch->notification->port->owner != control->owner;
        uint64_t listener = watch->notification->to;
        int error = 0;
        if (is_last)
            notification_deliver_instead(end_watch(watch), report);
        else
            error = send_from_daemon(broker, broker->identity, listener, report, ADMISSION_OVERFLOW);
        if (error)
            record_unsent(broker, listener, error, "the report of an error");
    }
    return has_listener;
}
