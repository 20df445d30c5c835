#include "daemon/delivery/lifecycle.h"

#include "daemon/actor/deferred.h"
#include "daemon/actor/membership.h"
#include "daemon/base/random.h"
#include "daemon/delivery/address.h"
#include "daemon/delivery/blocked_send.h"
#include "daemon/delivery/call.h"
#include "daemon/delivery/dead_letter.h"
#include "daemon/delivery/receive.h"
#include "daemon/delivery/stream.h"
#include "daemon/delivery/watch.h"

#include <inttypes.h>
#include <stdlib.h>
#include <sys/param.h>

/* Beginning */

static void on_actor_timer(struct timer *timer, uint64_t now) {
    struct actor *actor = container_of(timer, struct actor, timer);
    request_expire_due(actor, now);

    DEFINE_LIST(ended);
    lock_acquire(&actor->lock);
    uint64_t next_expiry = blocked_sends_expire(actor, now, &ended);
    actor->timer_due = NEVER;
    actor_arm_timer(actor, MIN(pqueue_min_key(&actor->timeouts), next_expiry));
    if (list_is_empty(&ended))
        lock_release(&actor->lock);
    else
        notify_and_unlock(actor);
    blocked_sends_report(&ended);
}

void actor_init(struct actor *actor, struct broker *broker, const struct actor_ops *ops, uint32_t uid,
                uint32_t pid) {
    uint64_t id = relaxed_add(&broker->last_id, 1) + 1;
    *actor = (struct actor){.scheduled = true,
                            .timer_due = NEVER,
                            .references = 1,
                            .broker = broker,
                            .account = &broker->account,
                            .ops = ops,
                            .identity = {id, uid, pid},
                            .task = {.run = ops->run, .id = id, .is_inline = ops->runs_inline},
                            .timer.on_expiry = on_actor_timer};
    lock_init(&actor->lock, ops->is_proxy ? LOCK_PROXY : LOCK_ACTOR);
    mailbox_init(&actor->mailbox);
    list_init(&actor->requests);
    list_init(&actor->calls);
    list_init(&actor->ended_calls);
    list_init(&actor->stalled_memberships);
    list_init(&actor->in_progress);
    list_init(&actor->results);
    list_init(&actor->streams);
    list_init(&actor->ports);
    list_init(&actor->linked_children);
}

static int create_port(struct actor *owner, const char *label, bool is_control, uint64_t id,
                       struct port **out, struct fault *fault) {
    struct broker *broker = owner->broker;
    assert(registry_is_held(broker));
    size_t label_size = strlen(label) + 1;
    int error = account_check(owner->account, sizeof(struct port) + label_size, fault);
    if (error)
        return error;
    struct port *port = malloc(sizeof *port + label_size);
    if (!port)
        return fault_no_memory(fault);
    *port = (struct port){.owner = actor_retain(owner), .references = 1, .is_control = is_control};
    memcpy(port->label, label, label_size);
    list_init(&port->calls);
    list_init(&port->names);
    list_init(&port->memberships);
    list_init(&port->watchers);
    list_init(&port->listening);
    for (port->id = id; !port->id || port_map_find(&broker->ports, port->id);)
        port->id = random_id();
    account_charge(owner->account, sizeof *port + label_size);
    list_prepend(&owner->ports, &port->owner_link);
    *out = port; /* first, since a sender may find the port as soon as it is in the map */
    port_map_add(&broker->ports, port);
    TRACE(broker, on_port_open, port);
    return 0;
}

int port_open_internal(struct actor *owner, uint64_t id, bool is_control, struct port **out,
                       struct fault *fault) {
    return create_port(owner, "", is_control, id, out, fault);
}

int port_open(struct actor *owner, const char *label, bool keep_alive, struct port **out,
              struct fault *fault) {
    if (label && strlen(label) > PORT_LABEL_LIMIT)
        return fault_set(fault, ISO_E_INVALID, "a port's label holds %d bytes at most", PORT_LABEL_LIMIT);
    registry_scope(owner->broker);
    if (actor_is_closed(owner))
        return fault_set(fault, ISO_E_CLOSED, "%s has ended", actor_title(owner).text);
    if (owner->port_count >= owner->broker->limits.ports)
        return fault_set(fault, ISO_E_LIMIT, "%s is at the limit ports (%" PRIu64 "); close some or raise it",
                         actor_title(owner).text, owner->broker->limits.ports);
    int error = create_port(owner, label ? label : "", false, 0, out, fault);
    if (error)
        return error;
    owner->port_count++;
    owner->keep_alive_ports += keep_alive;
    (*out)->keep_alive = keep_alive;
    return 0;
}

int port_find_own(struct actor *owner, uint64_t id, struct port **out, struct fault *fault) {
    struct port *port = *out = port_map_acquire(&owner->broker->ports, id);
    if (!port)
        return port_not_open(id, fault);
    bool is_own = port->owner == owner && !port->is_control;
    *out = is_own ? port : NULL;
    port_release(port); /* if it is the owner's, the owner's own reference keeps it */
    return is_own ? 0
                  : fault_set(fault, ISO_E_DENIED, "port %" PRIu64 " is another's; use one of your own", id);
}

/* A port closes in four steps. When an actor closes, each step is done for all its ports before the next
 * step, so that all its names are gone before anybody hears about any of its ports. */

static void drop_names(struct port *port) {
    list_for_each (name, &port->names, struct name, port_link)
        name_assign(port->owner->broker, name, NULL);
    list_for_each (membership, &port->memberships, struct membership, port_link)
        membership->ops->on_port_close(membership);
}

static void make_unreachable(struct port *port) {
    port_map_remove(&port->owner->broker->ports, port);
    account_refund(port->owner->account, sizeof *port + strlen(port->label) + 1);
    const struct interface *interface = relaxed_load(&port->interface);
    if (interface && !port->owner->ops->is_proxy)
        account_refund(port->owner->account, interface->cost);
    lock_scope(&port->owner->lock);
    relaxed_store(&port->closed, true);
}

void actor_refund_unread(struct actor *actor, struct message *message) {
    assert(lock_is_held(&actor->lock));
    mailbox_refund_message(&actor->mailbox, actor->account, message);
    if (message->holds_slot)
        slot_release(actor);
}

void port_take_backlog(struct port *port, struct list *backlog) {
    for (struct message *message; (message = mailbox_pop_for_port(&port->owner->mailbox, port));) {
        actor_refund_unread(port->owner, message);
        list_append(backlog, &message->mail.link);
    }
}

/* Lets the proxies that forwarded any of these messages take them back. */
static void offer_back(struct list *backlog) {
    list_for_each (message, backlog, struct message, mail.link) {
        if (message->membership) {
            message->membership->ops->take_back(backlog);
            return;
        }
    }
}

static void report_first_refused(struct list *link) {
    DEFINE_LIST(one);
    registry_spend(container_of(link, struct blocked_send, mail.link)->receiver->broker, 2);
    list_move(&one, link);
    blocked_sends_report(&one);
}

static void process_refused(struct deferred_job *job, struct list *item) {
    (void)job;
    report_first_refused(item);
}

/* Like blocked_sends_report, but within the registry's budget. One client can have 200,000 blocked sends. */
static void report_refused(struct broker *broker, struct list *ended) {
    while (!list_is_empty(ended)) {
        struct deferred_job *job = registry_is_overdrawn(broker) ? malloc(sizeof *job) : NULL;
        if (job) {
            *job = (struct deferred_job){.process = process_refused};
            broker_defer(broker, job, ended);
        } else {
            report_first_refused(ended->next);
        }
    }
}

static void drop_mail(struct port *port, int code, const char *cause) {
    struct actor *owner = port->owner;
    DEFINE_LIST(backlog);
    DEFINE_LIST(ended);
    lock_acquire(&owner->lock);
    port_take_backlog(port, &backlog);
    blocked_sends_refuse(port, ISO_E_CLOSED, NULL, &ended);
    /* An owner that lives on is the one running this code, so what this lets in need not wake it. */
    if (!actor_is_closed(owner))
        blocked_sends_retry(owner, &ended);
    bool has_calls = !list_is_empty(&port->calls);
    lock_release(&owner->lock);

    if (has_calls)
        call_close_all(owner, &port->calls);
    offer_back(&backlog);
    dead_letter_all(owner, &backlog, (struct loss){.code = code, .cause = cause});
    report_refused(owner->broker, &ended);
}

static void end_watches(struct port *port, const char *reason) {
    watch_clear_of_listener(port);
    watch_notify_all(port, reason);
}

/* Senders' address caches may keep a closed port for long, and nobody pays for its interface any more. Only
 * the owner's runner may drop the interface, since it reads that without a lock. */
static void release_closed_port(struct port *port) {
    if (relaxed_load(&port->interface)) {
        lock_scope(&port->owner->lock);
        port_set_interface(port, NULL);
        port->has_unknown_interface = true; /* so that a late sender gets `closed`, and not `invalid` */
    }
    port_release(port);
}

void port_close(struct port *port) {
    struct actor *owner = port->owner;
    registry_scope(owner->broker);
    if (!actor_is_closed(owner)) {
        TRACE(owner->broker, on_port_close, port, "closed");
        drop_names(port);
        make_unreachable(port);
        drop_mail(port, ISO_E_CLOSED, "its port was closed");
        end_watches(port, "closed");
        actor_resume_proxies(owner);
    }
    owner->port_count--;
    owner->keep_alive_ports -= port->keep_alive;
    list_remove(&port->owner_link);
    release_closed_port(port);
}

void actor_close(struct actor *actor, const char *reason, int code, const char *cause) {
    assert(registry_is_held(actor->broker));
    actor->broker->observer->before_close(actor, reason);
    list_for_each (port, &actor->ports, struct port, owner_link)
        drop_names(port);
    lock_acquire(&actor->lock);
    actor_set_state(actor, ACTOR_CLOSED);
    lock_release(&actor->lock);
    actor->broker->observer->after_close(actor);
    list_for_each (port, &actor->ports, struct port, owner_link)
        make_unreachable(port);
    list_for_each (port, &actor->ports, struct port, owner_link)
        drop_mail(port, code, cause);
    call_close_all(actor, &actor->calls);
    /* The newest port is first, so an isolate's control port, which has the exit listeners, is the last. */
    list_for_each (port, &actor->ports, struct port, owner_link)
        end_watches(port, reason);
}

/* Destruction */

/* Any request that the actor still has, or NULL. Its ports are closed, so its queue holds no messages. */
static struct request *any_request(struct actor *actor) {
    lock_scope(&actor->lock);
    struct list *list = !list_is_empty(&actor->requests)         ? &actor->requests
                        : !list_is_empty(&actor->mailbox.normal) ? &actor->mailbox.normal
                                                                 : &actor->results;
    struct mail *mail = list_first(list, struct mail, link);
    return !mail                      ? NULL
           : mail->kind == MAIL_PARTS ? call_of_parts(mail)
                                      : container_of(mail, struct request, mail);
}

static void drop_in_progress(struct actor *actor) {
    DEFINE_LIST(unfinished);
    list_for_each (message, &actor->in_progress, struct message, mail.link) {
        message->call = NULL; /* the close has ended the call, and actor_destroy releases it */
        actor_detach_message(actor, message);
        list_append(&unfinished, &message->mail.link);
    }
    actor_abandon_all_detached(actor, &unfinished, (struct loss){ISO_E_CLOSED, "its receiver ended", true});
}

void actor_destroy(struct actor *actor) {
    struct broker *broker = actor->broker;
    /* The thread that closed the actor may still be in actor_close. It holds the registry until it
     * is done. */
    registry_lock(broker);
    assert(list_is_empty(&actor->linked_children));
    list_for_each (port, &actor->ports, struct port, owner_link)
        release_closed_port(port);
    list_init(&actor->ports);
    registry_unlock(broker);

    for (struct request *request; (request = any_request(actor));)
        request_finish(request);
    drop_in_progress(actor);
    timer_cancel(&broker->timers, &actor->timer);

    lock_acquire(&actor->lock);
    actor_set_state(actor, ACTOR_DESTROYED);
    for (struct list *link; (link = list_pop(&actor->ended_calls));)
        request_release(container_of(link, struct request, link));
    for (struct request *call; (call = actor->changed_calls);) {
        actor->changed_calls = call->next_changed;
        request_release(call);
    }
    for (struct list *link; (link = list_pop(&actor->mailbox.send_outcomes));)
        blocked_send_free(container_of(link, struct blocked_send, mail.link));
    actor_refund_finished(actor);
    assert(!actor->mailbox.result_bytes && !actor->mailbox.part_bytes);
    assert(!actor->mailbox.used && !actor->mailbox.queued);
    /* A proxy that has forwarded a deferred send may close before the answer comes. */
    assert(!actor->mailbox.wait_queue_bytes || actor->ops->defer);
    assert(list_is_empty(&actor->calls) && list_is_empty(&actor->stalled_memberships) &&
           !actor->timeouts.first);
    lock_release(&actor->lock);

    address_cache_clear(actor);
    actor_release(actor);
}
