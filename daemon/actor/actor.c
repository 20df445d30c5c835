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

/* The broker holds one timer for each handler, and it is never moved later: it rings, finds nothing due, and
 * is set again. So a call that is answered in time never touches anything global. */
static void ring(struct timer *timer, uint64_t now) {
    struct handler *handler = container_of(timer, struct handler, timer);
    request_expire_due(handler, now);

    struct list settled;
    list_init(&settled);
    lock_acquire(&handler->lock);
    admission_expire_due(handler, now, &settled);
    handler->timer_due = NEVER;
    uint64_t timeout = pqueue_min_key(&handler->timeouts);
    uint64_t room = pqueue_min_key(&handler->mailbox.waiting_deadlines);
    actor_arm_timer(handler, timeout < room ? timeout : room);
    if (list_is_empty(&settled))
        lock_release(&handler->lock);
    else
        handler_wake_and_unlock(handler, REACH_ALL);
    admission_report(&settled);
}

void handler_init(struct handler *handler, struct broker *broker, const struct handler_type *type,
                  uint32_t uid, uint32_t pid) {
    uint64_t id = relaxed_add(&broker->last_id, 1) + 1;
    *handler = (struct handler){
        .scheduled = true,
        .timer_due = NEVER,
        .references = 1,
        .broker = broker,
        .account = &broker->account,
        .type = type,
        .identity = {id, uid, pid},
        .task = {.run = type->run, .id = id, .is_inline = !type->is_isolate && !type->is_internal},
        .timer.on_expiry = ring};
    lock_init(&handler->lock);
    mailbox_init(&handler->mailbox);
    list_init(&handler->pending);
    list_init(&handler->calls);
    list_init(&handler->ended_calls);
    list_init(&handler->stalled_members);
    list_init(&handler->started);
    list_init(&handler->results);
    list_init(&handler->ports);
    list_init(&handler->linked_children);
}

void handler_release(struct handler *handler) {
    if (!reference_drop(&handler->references))
        return;
    free(handler->name);
    account_release(handler->account);
    handler->type->free(handler);
}

struct handler_title handler_title(const struct handler *handler) {
    struct handler_title title;
    if (handler->type->is_hub) {
        const char *hub_name = container_of(handler, const struct hub, handler)->name->text;
        snprintf(title.text, sizeof title.text, *hub_name ? "the name \"%.100s\"" : "%.100s", handler->name);
        return title;
    }
    char pid[24] = "";
    if (!handler->type->is_isolate && !identity_is_remote(handler->identity))
        snprintf(pid, sizeof pid, "%spid %" PRIu32, handler->name ? ", " : "", handler->identity.pid);
    snprintf(title.text, sizeof title.text, "%.8s %" PRIu64 " (%.100s%s)", handler->type->noun,
             handler->identity.handler, handler->name ? handler->name : "", pid);
    return title;
}

void handler_wake_and_unlock(struct handler *handler, enum reach needed) {
    bool wake = !handler->scheduled && !(handler->deaf && needed == REACH_ALL);
    handler->scheduled |= wake;
    lock_release(&handler->lock);
    /* No reference is needed: only a turn can retire it, and this is the one call that grants the next. */
    if (wake)
        scheduler_submit(&handler->broker->scheduler, &handler->task, RUN_QUEUE_WOKEN);
}

void handler_poke(struct handler *handler) {
    lock_acquire(&handler->lock);
    handler->poked = true;
    handler_wake_and_unlock(handler, REACH_CONTROL);
}

void actor_arm_timer(struct handler *handler, uint64_t time) {
    if (time >= handler->timer_due)
        return;
    handler->timer_due = time;
    timer_arm(&handler->broker->timers, &handler->timer, time);
}

/* With the lock held, which it may let go of for a moment. */
static void refund_credit(struct handler *handler) {
    struct mailbox *mailbox = &handler->mailbox;
    mailbox_refund(mailbox, handler->account, handler->credit);
    handler->credit = 0;
    if (!list_is_empty(&handler->stalled_members))
        hub_offer_room(handler);
    if (!mailbox->jammed && list_is_empty(&mailbox->waiting))
        return;
    struct list settled;
    list_init(&settled);
    admission_fill_room(handler, &settled);
    if (list_is_empty(&settled))
        return;
    lock_release(&handler->lock);
    admission_report(&settled);
    lock_acquire(&handler->lock);
}

/* False if the mail turns out to be a call that expired in the queue; the lock was then let go of. */
static bool hand_over(struct handler *handler, struct mail *mail) {
    if (mail->kind == MAIL_RESULT) {
        container_of(mail, struct request, mail)->is_taken = true;
    } else if (mail->kind == MAIL_ADMISSION) {
        handler->set_aside--;
        return true;
    } else {
        struct message *message = container_of(mail, struct message, mail);
        if (message->call && !call_deliver(handler, message)) {
            handler->credit += message_cost(message);
            request_release(message->call);
            lock_release(&handler->lock); /* freeing may take a hub's */
            message_free(message);
            lock_acquire(&handler->lock);
            return false;
        }
        single_writer_increment(&handler->received);
        if (is_traced(handler->broker))
            observe_take(handler, message);
        if (message->name_size)
            relaxed_store(&handler->was_reached, true);
    }
    list_append(mail->kind == MAIL_RESULT ? &handler->results : &handler->started, &mail->link);
    return true;
}

enum take handler_take(struct handler *handler, enum reach reach, bool rest, struct mail **mail) {
    lock_scope(&handler->lock);
    do {
        if (handler->credit)
            refund_credit(handler);
        if (handler->poked) {
            handler->poked = false;
            return TAKE_POKED;
        }
        *mail = mailbox_pop(&handler->mailbox, reach, handler->saturated, handler->is_holding);
    } while (*mail && !hand_over(handler, *mail));
    if (*mail)
        return TAKE_MAIL;
    handler->scheduled &= !rest;
    handler->deaf = reach == REACH_CONTROL;
    return TAKE_EMPTY;
}

bool handler_has_mail(struct handler *handler) {
    lock_scope(&handler->lock);
    const struct mailbox *mailbox = &handler->mailbox;
    return !list_is_empty(&mailbox->control) || !list_is_empty(&mailbox->normal) ||
           !list_is_empty(&mailbox->deferred) || !list_is_empty(&mailbox->waiting);
}

bool handler_has_messages(struct handler *handler) {
    lock_scope(&handler->lock);
    struct mailbox *mailbox = &handler->mailbox;
    list_each (link, &mailbox->normal)
        if (container_of(link, struct mail, link)->kind == MAIL_MESSAGE)
            return true;
    return !list_is_empty(&mailbox->deferred);
}

void handler_keep(struct handler *handler, struct message *message) {
    list_remove(&message->mail.link);
    handler->credit += message_cost(message);
    if (message->holds_slot)
        slot_release(handler);
}

void handler_finish(struct handler *handler, struct message *message) {
    static const char unanswered[] = "the call was received, but never answered";
    if (message->call)
        call_fail(handler, call_detach(message), unanswered, sizeof unanswered - 1, NULL);
    if (message->name_size && !handler_is_closed(handler))
        relaxed_store(&handler->has_served, true);
    if (is_traced(handler->broker))
        observe_finish(handler, message);
    handler_keep(handler, message);
    message_free(message);
}

void handler_abandon(struct handler *handler, struct message *message) {
    handler_keep(handler, message);
    if (is_traced(handler->broker))
        trace_since_take(handler->broker, message);
    lock_scope(&handler->broker->registry);
    dead_letter(handler, message, "its receiver disconnected");
}

void handler_close(struct handler *handler, const char *reason) {
    observe_departure(handler);
    if (is_traced(handler->broker))
        list_each (link, &handler->ports)
            observe_close(container_of(link, struct port, owner_link), reason);
    list_each (link, &handler->ports)
        name_drop_all(container_of(link, struct port, owner_link));
    lock_acquire(&handler->lock);
    relaxed_store(&handler->closed, true);
    lock_release(&handler->lock);
    trace_stop(handler);
    list_each (link, &handler->ports)
        port_withdraw(container_of(link, struct port, owner_link));
    list_each (link, &handler->ports)
        port_drop_backlog(container_of(link, struct port, owner_link));
    call_close_all(handler, &handler->calls);
    /* Newest first, so that an isolate's control port, with the exit listeners, is the last. */
    list_each (link, &handler->ports)
        watch_announce_close(container_of(link, struct port, owner_link), reason);
}

static struct request *first_request(struct handler *handler) {
    lock_scope(&handler->lock);
    /* With the ports closed, only results are left in the queue. */
    struct list *lists[] = {&handler->pending, &handler->mailbox.normal, &handler->results};
    for (size_t index = 0; index < sizeof lists / sizeof(struct list *); index++)
        if (!list_is_empty(lists[index]))
            return container_of(lists[index]->next, struct request, mail.link);
    return NULL;
}

void handler_retire(struct handler *handler) {
    struct broker *broker = handler->broker;
    /* Whoever closed it may still be at work, and holds the registry until done. */
    lock_acquire(&broker->registry);
    for (struct list *link; (link = list_pop(&handler->ports));)
        port_release(container_of(link, struct port, owner_link));
    lock_release(&broker->registry);

    for (struct request *request; (request = first_request(handler));)
        request_finish(request);
    list_each (link, &handler->started) {
        struct message *message = container_of(link, struct message, mail.link);
        message->call = NULL; /* ended by the close, and released below */
        handler_finish(handler, message);
    }
    timer_cancel(&broker->timers, &handler->timer);

    lock_acquire(&handler->lock);
    handler->retired = true;
    for (struct list *link; (link = list_pop(&handler->ended_calls));)
        request_release(container_of(link, struct request, link));
    for (struct list *link; (link = list_pop(&handler->mailbox.control));)
        admission_free(container_of(link, struct admission, mail.link));
    mailbox_refund(&handler->mailbox, handler->account, handler->credit);
    lock_release(&handler->lock);

    post_forget_recent(handler);
    handler_release(handler);
}
