#include "daemon/actor/actor.h"

#include "daemon/actor/observer.h"
#include "daemon/delivery/call.h"
#include "daemon/delivery/dead_letter.h"
#include "daemon/delivery/watch.h"
#include "daemon/dispatch/hub.h"
#include "daemon/dispatch/registration.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

/* The broker holds one timer for each actor, and it is never moved later: it rings, finds nothing due, and
 * is set again. So a call that is answered in time never touches anything global. */
static void ring(struct timer *timer, uint64_t now) {
    struct actor *actor = container_of(timer, struct actor, timer);
    request_expire_due(actor, now);

    struct list settled;
    list_init(&settled);
    lock_acquire(&actor->lock);
    admission_expire_due(actor, now, &settled);
    actor->timer_due = NEVER;
    uint64_t timeout = pqueue_min_key(&actor->timeouts);
    uint64_t room = pqueue_min_key(&actor->mailbox.waiting_deadlines);
    actor_arm_timer(actor, timeout < room ? timeout : room);
    if (list_is_empty(&settled))
        lock_release(&actor->lock);
    else
        actor_schedule_and_unlock(actor, ALL_MAIL);
    admission_report(&settled);
}

void actor_init(struct actor *actor, struct broker *broker, const struct actor_ops *type, uint32_t uid,
                uint32_t pid) {
    uint64_t id = relaxed_add(&broker->last_id, 1) + 1;
    *actor = (struct actor){
        .scheduled = true,
        .timer_due = NEVER,
        .references = 1,
        .broker = broker,
        .account = &broker->account,
        .ops = type,
        .identity = {id, uid, pid},
        .task = {.run = type->run, .id = id, .is_inline = !type->is_isolate && !type->is_internal},
        .timer.on_expiry = ring};
    lock_init(&actor->lock, type->is_hub ? LOCK_PROXY : LOCK_ACTOR);
    mailbox_init(&actor->mailbox);
    list_init(&actor->pending);
    list_init(&actor->calls);
    list_init(&actor->ended_calls);
    list_init(&actor->stalled_members);
    list_init(&actor->started);
    list_init(&actor->results);
    list_init(&actor->ports);
    list_init(&actor->linked_children);
}

void actor_release(struct actor *actor) {
    if (!reference_drop(&actor->references))
        return;
    free(actor->name);
    account_release(actor->account);
    actor->ops->free(actor);
}

struct actor_title actor_title(const struct actor *actor) {
    struct actor_title title;
    if (actor->ops->is_hub) {
        const char *hub_name = container_of(actor, const struct hub, actor)->name->text;
        snprintf(title.text, sizeof title.text, *hub_name ? "the name \"%.100s\"" : "%.100s", actor->name);
        return title;
    }
    char pid[24] = "";
    if (!actor->ops->is_isolate && !identity_is_remote(actor->identity))
        snprintf(pid, sizeof pid, "%spid %" PRIu32, actor->name ? ", " : "", actor->identity.pid);
    snprintf(title.text, sizeof title.text, "%.8s %" PRIu64 " (%.100s%s)", actor->ops->noun,
             actor->identity.id, actor->name ? actor->name : "", pid);
    return title;
}

void actor_schedule_and_unlock(struct actor *actor, enum mail_filter needed) {
    bool wake = !actor->scheduled && !(actor->control_only && needed == ALL_MAIL);
    actor->scheduled |= wake;
    lock_release(&actor->lock);
    /* No reference is needed: only a turn can retire it, and this is the one call that grants the next. */
    if (wake)
        scheduler_submit(&actor->broker->scheduler, &actor->task, RUN_QUEUE_WOKEN);
}

void actor_wake(struct actor *actor) {
    lock_acquire(&actor->lock);
    actor->wake_pending = true;
    actor_schedule_and_unlock(actor, CONTROL_MAIL_ONLY);
}

void actor_arm_timer(struct actor *actor, uint64_t time) {
    if (time >= actor->timer_due)
        return;
    actor->timer_due = time;
    timer_arm(&actor->broker->timers, &actor->timer, time);
}

/* With the lock held, which it may let go of for a moment. */
static void refund_credit(struct actor *actor) {
    struct mailbox *mailbox = &actor->mailbox;
    mailbox_refund(mailbox, actor->account, actor->credit);
    actor->credit = 0;
    if (!list_is_empty(&actor->stalled_members))
        hub_offer_room(actor);
    if (!mailbox->fail_fast && list_is_empty(&mailbox->blocked))
        return;
    struct list settled;
    list_init(&settled);
    admission_fill_room(actor, &settled);
    if (list_is_empty(&settled))
        return;
    lock_release(&actor->lock);
    admission_report(&settled);
    lock_acquire(&actor->lock);
}

/* False if the mail turns out to be a call that expired in the queue; the lock was then let go of. */
static bool hand_over(struct actor *actor, struct mail *mail) {
    if (mail->kind == MAIL_RESULT) {
        container_of(mail, struct request, mail)->is_taken = true;
    } else if (mail->kind == MAIL_BLOCKED_SEND) {
        actor->set_aside--;
        return true;
    } else {
        struct message *message = container_of(mail, struct message, mail);
        if (message->call && !call_deliver(actor, message)) {
            actor->credit += message_cost(message);
            request_release(message->call);
            lock_release(&actor->lock); /* freeing may take a hub's */
            message_free(message);
            lock_acquire(&actor->lock);
            return false;
        }
        single_writer_increment(&actor->received);
        if (is_traced(actor->broker))
            observe_take(actor, message);
        if (message->name_size)
            relaxed_store(&actor->has_taken_named, true);
    }
    list_append(mail->kind == MAIL_RESULT ? &actor->results : &actor->started, &mail->link);
    return true;
}

enum take_result actor_take_mail(struct actor *actor, enum mail_filter reach, bool rest, struct mail **mail) {
    lock_scope(&actor->lock);
    do {
        if (actor->credit)
            refund_credit(actor);
        if (actor->wake_pending) {
            actor->wake_pending = false;
            return TAKE_WOKEN;
        }
        *mail = mailbox_pop(&actor->mailbox, reach, actor->saturated, actor->is_holding);
    } while (*mail && !hand_over(actor, *mail));
    if (*mail)
        return TAKE_MAIL;
    actor->scheduled &= !rest;
    actor->control_only = reach == CONTROL_MAIL_ONLY;
    return TAKE_EMPTY;
}

bool actor_has_mail(struct actor *actor) {
    lock_scope(&actor->lock);
    const struct mailbox *mailbox = &actor->mailbox;
    return !list_is_empty(&mailbox->control) || !list_is_empty(&mailbox->normal) ||
           !list_is_empty(&mailbox->deferred) || !list_is_empty(&mailbox->blocked);
}

bool actor_has_messages(struct actor *actor) {
    lock_scope(&actor->lock);
    struct mailbox *mailbox = &actor->mailbox;
    list_each (link, &mailbox->normal)
        if (container_of(link, struct mail, link)->kind == MAIL_MESSAGE)
            return true;
    return !list_is_empty(&mailbox->deferred);
}

void actor_detach_message(struct actor *actor, struct message *message) {
    list_remove(&message->mail.link);
    actor->credit += message_cost(message);
    if (message->holds_slot)
        slot_release(actor);
}

void actor_finish_message(struct actor *actor, struct message *message) {
    static const char unanswered[] = "the call was received, but never answered";
    if (message->call)
        call_fail(actor, call_detach(message), unanswered, sizeof unanswered - 1, NULL);
    if (message->name_size && !actor_is_closed(actor))
        relaxed_store(&actor->has_finished_named, true);
    if (is_traced(actor->broker))
        observe_finish(actor, message);
    actor_detach_message(actor, message);
    message_free(message);
}

void actor_abandon_message(struct actor *actor, struct message *message) {
    actor_detach_message(actor, message);
    if (is_traced(actor->broker))
        trace_since_take(actor->broker, message);
    lock_scope(&actor->broker->registry);
    dead_letter(actor, message, "its receiver disconnected");
}

void actor_close(struct actor *actor, const char *reason) {
    observe_departure(actor);
    if (is_traced(actor->broker))
        list_each (link, &actor->ports)
            observe_close(container_of(link, struct port, owner_link), reason);
    list_each (link, &actor->ports)
        name_drop_all(container_of(link, struct port, owner_link));
    lock_acquire(&actor->lock);
    relaxed_store(&actor->closed, true);
    lock_release(&actor->lock);
    trace_stop(actor);
    list_each (link, &actor->ports)
        port_withdraw(container_of(link, struct port, owner_link));
    list_each (link, &actor->ports)
        port_drop_backlog(container_of(link, struct port, owner_link));
    call_close_all(actor, &actor->calls);
    /* Newest first, so that an isolate's control port, with the exit listeners, is the last. */
    list_each (link, &actor->ports)
        watch_announce_close(container_of(link, struct port, owner_link), reason);
}

static struct request *first_request(struct actor *actor) {
    lock_scope(&actor->lock);
    /* With the ports closed, only results are left in the queue. */
    struct list *lists[] = {&actor->pending, &actor->mailbox.normal, &actor->results};
    for (size_t index = 0; index < sizeof lists / sizeof(struct list *); index++)
        if (!list_is_empty(lists[index]))
            return container_of(lists[index]->next, struct request, mail.link);
    return NULL;
}

void actor_destroy(struct actor *actor) {
    struct broker *broker = actor->broker;
    /* Whoever closed it may still be at work, and holds the registry until done. */
    lock_acquire(&broker->registry);
    for (struct list *link; (link = list_pop(&actor->ports));)
        port_release(container_of(link, struct port, owner_link));
    lock_release(&broker->registry);

    for (struct request *request; (request = first_request(actor));)
        request_finish(request);
    list_each (link, &actor->started) {
        struct message *message = container_of(link, struct message, mail.link);
        message->call = NULL; /* ended by the close, and released below */
        actor_finish_message(actor, message);
    }
    timer_cancel(&broker->timers, &actor->timer);

    lock_acquire(&actor->lock);
    actor->retired = true;
    for (struct list *link; (link = list_pop(&actor->ended_calls));)
        request_release(container_of(link, struct request, link));
    for (struct list *link; (link = list_pop(&actor->mailbox.control));)
        blocked_send_free(container_of(link, struct blocked_send, mail.link));
    mailbox_refund(&actor->mailbox, actor->account, actor->credit);
    lock_release(&actor->lock);

    post_forget_recent(actor);
    actor_release(actor);
}
