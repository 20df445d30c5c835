#include "daemon/delivery/blocked_send.h"

#include "daemon/delivery/receive.h"
#include "daemon/delivery/refusal.h"
#include "daemon/delivery/request.h"

#include <stdlib.h>
#include <sys/param.h>

enum { MOST_EXPIRIES_AT_ONCE = 1024 }; /* one client can have 200,000 blocked sends */

struct blocked_send *blocked_send_new(const struct send_attempt *attempt) {
    struct message *message = attempt->message;
    struct blocked_send *blocked = malloc(sizeof *blocked + message->name_size + 1);
    if (!blocked)
        return NULL;

    uint64_t deadline = message->call              ? message->call->deadline.key
                        : attempt->has_own_timeout ? deadline_after(clock_now(), attempt->timeout_ms)
                                                   : NEVER;
    *blocked = (struct blocked_send){.mail.kind = MAIL_BLOCKED_SEND,
                                     .is_call = message->is_call,
                                     .has_own_timeout = attempt->has_own_timeout,
                                     .is_optional = attempt->is_optional,
                                     .message = message,
                                     .sender = actor_retain(attempt->sender),
                                     .receiver = actor_retain(message->port->owner),
                                     .deadline.key = deadline,
                                     .port = message->to,
                                     .name_size = message->name_size};
    list_init(&blocked->mail.link);
    list_init(&blocked->sender_link);
    list_init(&blocked->port_link);
    memcpy(blocked->name, message_name(message), message->name_size);
    blocked->name[message->name_size] = '\0';
    return blocked;
}

void blocked_send_free(struct blocked_send *blocked) {
    actor_release(blocked->sender);
    actor_release(blocked->receiver);
    free(blocked->error_text);
    free(blocked);
}

static size_t cost_of(const struct blocked_send *blocked) {
    return sizeof *blocked + message_own_cost(blocked->message);
}

/* A blocked send is not in the mailbox yet, so it counts against the daemon's memory and not against the
 * receiver's quota. */
static void set_wait_queue_bytes(struct actor *receiver, size_t bytes) {
    account_update(&receiver->broker->account, receiver->mailbox.wait_queue_bytes, bytes);
    receiver->mailbox.wait_queue_bytes = bytes;
}

/* It also counts for the holder that sent it. A quota pays for all of its messages, wherever they wait. */
static struct account *holder_to_charge(const struct blocked_send *blocked) {
    struct account *sender = blocked->sender->account;
    return account_is_quota(sender) ? sender->daemon : sender;
}

static void charge(struct blocked_send *blocked) {
    set_wait_queue_bytes(blocked->receiver, blocked->receiver->mailbox.wait_queue_bytes + cost_of(blocked));
    quota_charge(holder_to_charge(blocked), cost_of(blocked));
}

static void refund(struct blocked_send *blocked) {
    set_wait_queue_bytes(blocked->receiver, blocked->receiver->mailbox.wait_queue_bytes - cost_of(blocked));
    quota_refund(holder_to_charge(blocked), cost_of(blocked));
}

static uint64_t next_progress_deadline(const struct actor *receiver) {
    return deadline_after(clock_now(), (int64_t)receiver->broker->limits.send_timeout);
}

static uint64_t next_expiry(const struct mailbox *mailbox) {
    return MIN(pqueue_min_key(&mailbox->wait_deadlines), mailbox->progress_deadline);
}

void blocked_sends_on_progress(struct actor *receiver) {
    struct mailbox *mailbox = &receiver->mailbox;
    assert(lock_is_held(&receiver->lock));
    mailbox->fail_fast = false;
    relaxed_store(&mailbox->progress_count, (uint16_t)(relaxed_load(&mailbox->progress_count) + 1));
    if (mailbox->progress_deadline != NEVER)
        mailbox->progress_deadline = next_progress_deadline(receiver);
}

void blocked_send_wait(struct blocked_send *blocked) {
    struct actor *receiver = blocked->receiver;
    list_append(&receiver->mailbox.wait_queue, &blocked->mail.link);
    headless_list_append(&blocked->message->port->wait_queue, &blocked->port_link);
    if (blocked->deadline.key != NEVER)
        pqueue_insert(&receiver->mailbox.wait_deadlines, &blocked->deadline, blocked->deadline.key);
    if (!blocked->has_own_timeout && receiver->mailbox.progress_deadline == NEVER)
        receiver->mailbox.progress_deadline = next_progress_deadline(receiver);
    charge(blocked);
    if (blocked->is_call && !blocked->has_own_timeout)
        atomic_fetch_or(&blocked->message->call->state, REQUEST_BLOCKED);
    if (blocked->sender->ops->halts_when_blocked)
        relaxed_store(&blocked->sender->blocked_on, receiver);
    actor_arm_timer(receiver, next_expiry(&receiver->mailbox));
}

/* If the sender's code died inside the send, the send never happened. The message must then not arrive after
 * the notification of that death, which is queued under the same lock. */
static bool was_cancelled(const struct blocked_send *blocked) {
    return blocked->sender->cancels_sends_on_close && actor_is_closed(blocked->sender);
}

static void leave_wait_queue(struct blocked_send *blocked) {
    struct actor *receiver = blocked->receiver, *expected = receiver;
    assert(lock_is_held(&receiver->lock));
    headless_list_remove(&blocked->message->port->wait_queue, &blocked->port_link);
    pqueue_remove(&receiver->mailbox.wait_deadlines, &blocked->deadline);
    refund(blocked);
    if (blocked->sender->ops->halts_when_blocked)
        atomic_compare_exchange_strong(&blocked->sender->blocked_on, &expected, NULL);
    list_remove(&blocked->mail.link);
    if (list_is_empty(&receiver->mailbox.wait_queue))
        receiver->mailbox.progress_deadline = NEVER;
}

void blocked_send_end(struct blocked_send *blocked, int error, const char *error_text, struct list *ended) {
    leave_wait_queue(blocked);
    list_append(ended, &blocked->mail.link);
    if (!error && was_cancelled(blocked))
        error = ISO_E_CLOSED;
    blocked->error = (int8_t)error;
    if (error) {
        blocked->error_text = error_text && error != ISO_E_CLOSED ? strdup(error_text) : NULL;
        return;
    }
    if (blocked->is_call)
        atomic_fetch_and(&blocked->message->call->state, ~(unsigned)REQUEST_BLOCKED);
    blocked_sends_on_progress(blocked->receiver);
    enqueue_new(blocked->sender, blocked->message);
    blocked->message = NULL;
}

/* A timeout is for the wait for room, so it does not apply here. */
bool blocked_send_defer(struct blocked_send *blocked) {
    assert(lock_is_held(&blocked->receiver->lock) && !blocked->is_call);
    if (!blocked->receiver->ops->defer(blocked))
        return false;
    blocked->is_deferred = true;
    charge(blocked);
    return true;
}

void blocked_send_defer_waiting(struct blocked_send *blocked, struct list *ended) {
    leave_wait_queue(blocked);
    if (blocked_send_defer(blocked))
        return;
    blocked->error = ISO_E_LIMIT;
    blocked->error_text = strdup("out of memory");
    list_append(ended, &blocked->mail.link);
}

void blocked_send_end_deferred(struct blocked_send *blocked, const struct fault *failure,
                               struct list *ended) {
    assert(lock_is_held(&blocked->receiver->lock) && blocked->is_deferred);
    refund(blocked);
    list_move(ended, &blocked->mail.link);
    blocked->error = (int8_t)(failure ? failure->code : 0);
    blocked->error_text = failure ? strdup(failure->text) : NULL;
    if (!failure)
        count_accepted_unqueued(blocked->sender, blocked->message);
}

void blocked_sends_retry(struct actor *receiver, struct list *ended) {
    struct mailbox *mailbox = &receiver->mailbox;
    if (mailbox->fail_fast) { /* a port that closes makes room without any progress */
        struct capacity capacity = actor_capacity(receiver);
        mailbox->fail_fast = capacity.used > capacity.limit / 2;
    }
    if (actor_state(receiver) == ACTOR_DEFERRING)
        return;
    list_for_each (blocked, &mailbox->wait_queue, struct blocked_send, mail.link) {
        if (was_cancelled(blocked))
            blocked_send_end(blocked, ISO_E_CLOSED, NULL, ended);
        else if (!relaxed_load(&blocked->message->port->closed) &&
                 check_room(receiver, ADMISSION_UNBLOCKED, message_cost(blocked->message)) == ROOM_OK)
            blocked_send_end(blocked, 0, NULL, ended);
        else
            break;
    }
}

void blocked_sends_accept_named(struct actor *receiver, struct list *ended) {
    list_for_each (blocked, &receiver->mailbox.wait_queue, struct blocked_send, mail.link)
        if (blocked->name_size)
            blocked_send_end(blocked, 0, NULL, ended);
}

void blocked_sends_refuse(struct port *port, int error, const char *error_text, struct list *ended) {
    assert(error);
    /* All ports of a closed actor close, so their sends are refused together, in the order of the
     * wait queue. */
    if (actor_is_closed(port->owner))
        list_for_each (blocked, &port->owner->mailbox.wait_queue, struct blocked_send, mail.link)
            blocked_send_end(blocked, error, error_text, ended);
    while (port->wait_queue)
        blocked_send_end(container_of(port->wait_queue, struct blocked_send, port_link), error, error_text,
                         ended);
}

static void expire(struct blocked_send *blocked, struct list *ended) {
    struct fault fault;
    if (blocked->is_call && blocked->has_own_timeout)
        blocked_send_end(blocked, ISO_E_TIMEOUT, NULL, ended);
    else if (actor_state(blocked->receiver) == ACTOR_DEFERRING)
        blocked_send_end(blocked, explain_refusal(blocked->message->port, &fault), fault.text, ended);
    else
        blocked_send_end(blocked, ISO_E_FULL, NULL, ended);
}

/* Refuses up to `most` of the sends that have the default timeout. Returns false if more may be left. */
static bool expire_without_progress(struct actor *receiver, unsigned most, struct list *ended) {
    struct mailbox *mailbox = &receiver->mailbox;
    list_for_each (blocked, &mailbox->wait_queue, struct blocked_send, mail.link) {
        if (blocked->has_own_timeout)
            continue;
        if (!most--)
            return false;
        mailbox->fail_fast = actor_state(receiver) != ACTOR_DEFERRING;
        blocked->saw_no_progress = true;
        expire(blocked, ended);
    }
    mailbox->progress_deadline = NEVER;
    return true;
}

uint64_t blocked_sends_expire(struct actor *receiver, uint64_t now, struct list *ended) {
    struct mailbox *mailbox = &receiver->mailbox;
    struct pqueue *deadlines = &mailbox->wait_deadlines;
    if (next_expiry(mailbox) > now)
        return next_expiry(mailbox);
    bool is_done =
        mailbox->progress_deadline > now || expire_without_progress(receiver, MOST_EXPIRIES_AT_ONCE, ended);
    for (unsigned count = 0; count < MOST_EXPIRIES_AT_ONCE && pqueue_min_key(deadlines) <= now; count++)
        expire(container_of(deadlines->first, struct blocked_send, deadline), ended);
    if (is_done && pqueue_min_key(deadlines) > now)
        blocked_sends_retry(receiver, ended); /* the next message may be smaller, and fit */
    return MAX(next_expiry(mailbox), now + 1);
}

void blocked_send_explain(const struct blocked_send *blocked, struct fault *fault) {
    if (blocked->error_text)
        fault_format(fault, blocked->error, "%s", blocked->error_text);
    else if (blocked->error != ISO_E_FULL && blocked->error != ISO_E_TIMEOUT)
        port_not_open(blocked->port, fault);
    else
        explain_full(blocked->receiver,
                     blocked->has_own_timeout   ? ", and no room came in time"
                     : blocked->saw_no_progress ? NO_PROGRESS
                                                : ", and no room came within call_timeout",
                     fault);
    if (blocked->name_size)
        port_replace_id_in_error(fault, blocked->name, blocked->name_size);
    fault->code = (int)blocked->error;
}

static void drop_refused_message(struct blocked_send *blocked) {
    struct message *message = blocked->message;
    struct fault fault;
    blocked_send_explain(blocked, &fault);
    if (blocked->is_optional && !blocked->is_call && is_absent_error(blocked->error))
        blocked->error = 0;
    else
        record_refusal(blocked->sender,
                       &(struct refused){message->to, blocked->name, blocked->name_size, blocked->receiver,
                                         message_value(message), message->mail.mark, blocked->is_call,
                                         message_method(message)},
                       &fault);
    value_notify_attachments(message_value(message), ATTACHMENT_REFUSED);
    if (message->call) {
        request_end(message->call, blocked->error, NULL,
                    blocked->error_text || blocked->saw_no_progress ? strdup(fault.text) : NULL);
        request_release(message->call);
    }
    message_free(message);
}

/* Only a send that was refused or deferred still has its message. */
static void drop_message(struct blocked_send *blocked) {
    if (blocked->error)
        drop_refused_message(blocked);
    else if (blocked->message)
        actor_finish_detached(blocked->receiver, blocked->message);
    blocked->message = NULL;
}

/* Consecutive sends of one sender arrive together, so that it can answer them in one write. */
void blocked_sends_report(struct list *ended) {
    for (struct list *link; (link = list_pop(ended));) {
        struct actor *sender = container_of(link, struct blocked_send, mail.link)->sender;
        DEFINE_LIST(outcomes);
        list_append(&outcomes, link);
        while (!list_is_empty(ended) && list_first(ended, struct blocked_send, mail.link)->sender == sender)
            list_append(&outcomes, list_pop(ended));
        list_for_each (blocked, &outcomes, struct blocked_send, mail.link)
            drop_message(blocked);
        lock_acquire(&sender->lock);
        if (actor_state(sender) == ACTOR_DESTROYED) {
            lock_release(&sender->lock);
            list_for_each (blocked, &outcomes, struct blocked_send, mail.link)
                blocked_send_free(blocked);
        } else {
            list_move_all(&sender->mailbox.send_outcomes, &outcomes);
            actor_schedule_and_unlock(sender, SEND_OUTCOMES_ONLY);
        }
    }
}

/* Returns false if the send is not in a wait queue. */
static bool refuse_if_waiting(struct blocked_send *blocked, const struct fault *fault, struct list *ended) {
    if (blocked->is_deferred || blocked->error || !blocked->message)
        return false;
    blocked_send_end(blocked, fault->code, NULL, ended);
    blocked->error_text = strdup(fault->text);
    return true;
}

void blocked_send_withdraw(struct blocked_send *blocked, const struct fault *fault) {
    DEFINE_LIST(ended);
    lock_acquire(&blocked->receiver->lock);
    refuse_if_waiting(blocked, fault, &ended);
    lock_release(&blocked->receiver->lock);
    blocked_sends_report(&ended);
}

void blocked_send_cancel(struct blocked_send *blocked, const struct fault *fault) {
    struct actor *receiver = blocked->receiver;
    DEFINE_LIST(ended);
    lock_acquire(&receiver->lock);
    if (!refuse_if_waiting(blocked, fault, &ended)) {
        lock_release(&receiver->lock);
        return;
    }
    blocked_sends_retry(receiver, &ended);
    notify_and_unlock(receiver);
    blocked_sends_report(&ended);
}
