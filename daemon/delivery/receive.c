#include "daemon/delivery/receive.h"

#include "daemon/actor/membership.h"
#include "daemon/delivery/blocked_send.h"
#include "daemon/delivery/call.h"
#include "daemon/delivery/cancel_wait.h"
#include "daemon/delivery/method.h"
#include "daemon/delivery/stream.h"

/* Lets the proxies that found this mailbox full try again. It releases the actor's lock meanwhile.
 *
 * Each finished message makes its proxy retry too, but that is before the message's room is refunded. So a
 * proxy gets one more try here, once the mailbox has drained. To retry after every refund would only repeat
 * the other tries. */
static void resume_stalled_proxies(struct actor *actor) {
    if (actor->mailbox.queued && actor->mailbox.used > actor->broker->limits.mailbox_size / 2)
        return;
    DEFINE_LIST(stalled); /* a proxy that finds no room again joins the actor's list, and not this one */
    list_for_each (membership, &actor->stalled_memberships, struct membership, stalled_link)
        list_move(&stalled, &membership->stalled_link);
    for (struct list *link; (link = list_pop(&stalled));) {
        struct membership *membership = container_of(link, struct membership, stalled_link);
        if (membership->ops->on_room(membership))
            continue;
        struct port *proxy_port = port_retain(membership->proxy_port);
        lock_release(&actor->lock);
        lock_acquire(&proxy_port->owner->lock);
        notify_and_unlock(proxy_port->owner);
        port_release(proxy_port);
        lock_acquire(&actor->lock);
    }
}

void actor_resume_proxies(struct actor *actor) {
    lock_scope(&actor->lock);
    resume_stalled_proxies(actor);
}

/* Gives the room of finished mail back, and lets in what waits for it. It may release the actor's lock
 * meanwhile. */
static void refund_room(struct actor *actor) {
    actor_refund_finished(actor);
    bool has_progressed = actor->has_progressed;
    actor->has_progressed = false;
    if (!list_is_empty(&actor->stalled_memberships))
        resume_stalled_proxies(actor);
    if (!blocked_sends_need_retry(actor))
        return;
    if (has_progressed)
        blocked_sends_on_progress(actor);
    DEFINE_LIST(ended);
    blocked_sends_retry(actor, &ended);
    if (list_is_empty(&ended))
        return;
    lock_release(&actor->lock);
    blocked_sends_report(&ended);
    lock_acquire(&actor->lock);
}

/* Records that the runner has the mail. If it is a call that has ended in the queue, this frees it instead,
 * which releases the actor's lock meanwhile, and returns false. */
static bool mark_taken(struct actor *actor, struct mail *mail) {
    if (mail->kind == MAIL_BLOCKED_SEND) {
        actor->blocked_sends--;
        return true;
    }
    if (mail->kind == MAIL_PARTS)
        return true;
    if (mail->kind == MAIL_RESULT) {
        struct request *request = container_of(mail, struct request, mail);
        request->is_taken = true;
        actor->mailbox.result_bytes -= request_result_size(request);
        list_append(&actor->results, &mail->link);
        return true;
    }
    struct message *message = container_of(mail, struct message, mail);
    if (message->call && !call_deliver(actor, message)) {
        actor_refund_later(actor, message);
        request_release(message->call);
        lock_release(&actor->lock);
        message_free(message);
        lock_acquire(&actor->lock);
        return false;
    }
    single_writer_increment(&actor->received);
    TRACE(actor->broker, on_take, actor, message);
    if (message->name_size)
        relaxed_store(&actor->has_taken_named, true);
    list_append(&actor->in_progress, &mail->link);
    return true;
}

/* It releases the actor's lock meanwhile. */
static __attribute__((noinline)) void look_at_changed_calls(struct actor *actor) {
    struct request *next = actor->changed_calls;
    actor->changed_calls = NULL;
    for (struct request *call; (call = next);) {
        next = call->next_changed;
        call->has_news = false;
        lock_release(&actor->lock);
        if (call_is_cancelled(call))
            cancel_waits_end(call);
        stream_wake_emitters(call);
        if (actor->ops->on_call_change)
            actor->ops->on_call_change(actor, call);
        request_release(call);
        lock_acquire(&actor->lock);
    }
}

static inline enum take_result take_locked(struct actor *actor, enum mail_filter filter, bool go_idle,
                                           struct mail **mail) {
    lock_scope(&actor->lock);
    do {
        if (actor->bytes_to_refund)
            refund_room(actor);
        if (actor->wake_pending) {
            actor->wake_pending = false;
            if (actor->changed_calls)
                look_at_changed_calls(actor);
            return TAKE_WOKEN;
        }
        *mail = mailbox_pop(&actor->mailbox, filter, actor->is_saturated, actor->has_paused_ports);
    } while (*mail && !mark_taken(actor, *mail));
    if (*mail)
        return TAKE_MAIL;
    actor->scheduled &= !go_idle;
    actor->outcomes_only = filter == SEND_OUTCOMES_ONLY;
    return TAKE_EMPTY;
}

/* Returns false if the actor's code is not to see the message, which has then been answered or refused. */
static __attribute__((noinline)) bool passes_interface(struct actor *actor, struct message *message) {
    struct fault fault;
    if (message->call && !identity_is_remote(actor->identity) &&
        identifiers_equal(message_method(message), describe_method)) {
        call_reply(actor, call_detach(message), interface_value(relaxed_load(&message->port->interface)));
        actor_detach_message(actor, message);
        actor_finish_detached(actor, message);
        return false;
    }
    if (!method_check_taken(actor, message, &fault))
        return true;
    actor_reject_message(actor, message, &fault);
    return false;
}

enum take_result actor_take_mail(struct actor *actor, enum mail_filter filter, bool go_idle,
                                 struct mail **mail) {
    enum take_result result = take_locked(actor, filter, go_idle, mail);
    if (result != TAKE_MAIL || (*mail)->kind != MAIL_MESSAGE)
        return result;
    struct message *message = container_of(*mail, struct message, mail);
    return !message_needs_check(message) || passes_interface(actor, message) ? TAKE_MAIL : TAKE_WOKEN;
}

bool actor_is_handling(const struct actor *actor) {
    list_for_each_reverse (message, &actor->in_progress, struct message, mail.link)
        if (!message->call || !call_is_stream(message->call))
            return true;
    return false;
}

bool actor_has_mail(struct actor *actor) {
    lock_scope(&actor->lock);
    const struct mailbox *mailbox = &actor->mailbox;
    return !list_is_empty(&mailbox->send_outcomes) || !list_is_empty(&mailbox->normal) ||
           !list_is_empty(&mailbox->skipped) || !list_is_empty(&mailbox->wait_queue);
}

bool actor_has_messages(struct actor *actor) {
    lock_scope(&actor->lock);
    list_for_each (mail, &actor->mailbox.normal, struct mail, link)
        if (mail->kind == MAIL_MESSAGE)
            return true;
    return !list_is_empty(&actor->mailbox.skipped);
}

void actor_detach_message(struct actor *actor, struct message *message) {
    list_remove(&message->mail.link);
    actor_refund_later(actor, message);
    actor->has_progressed = true;
    if (message->holds_slot)
        slot_release(actor);
}

void actor_finish_message(struct actor *actor, struct message *message) {
    static const char unanswered[] = "the call was received, but never answered";
    if (message->call && message->call->job_id)
        call_reply(actor, call_detach(message), VALUE_NIL);
    else if (message->call)
        call_fail(actor, call_detach(message), unanswered, sizeof unanswered - 1, NULL);
    if (message->name_size && !actor_is_closed(actor))
        relaxed_store(&actor->has_finished_named, true);
    actor_detach_message(actor, message);
    actor_finish_detached(actor, message);
}

void actor_abandon_message(struct actor *actor, struct message *message, struct loss loss) {
    assert(!message->call);
    actor_detach_message(actor, message);
    actor_abandon_detached(actor, message, loss);
}

void actor_reject_message(struct actor *actor, struct message *message, const struct fault *fault) {
    if (message_is_counted(message)) {
        actor_abandon_message(actor, message, (struct loss){.code = fault->code, .cause = fault->text});
        return;
    }
    struct request *call = call_detach(message);
    actor->broker->observer->on_failure(actor, call, fault->code, fault->text, strlen(fault->text));
    if (call)
        call_refuse(actor, call, fault, false);
    actor_finish_message(actor, message);
}

void actor_finish_detached(struct actor *actor, struct message *message) {
    TRACE(actor->broker, on_finish, actor, message);
    count_finished(message);
    message_free(message);
}

void actor_abandon_detached(struct actor *actor, struct message *message, struct loss loss) {
    DEFINE_LIST(one);
    list_append(&one, &message->mail.link);
    actor_abandon_all_detached(actor, &one, loss);
}

void actor_abandon_all_detached(struct actor *actor, struct list *messages, struct loss loss) {
    if (list_is_empty(messages))
        return;
    list_for_each (message, messages, struct message, mail.link)
        TRACE(actor->broker, on_abandon, actor, message);
    registry_scope(actor->broker);
    dead_letter_all(actor, messages, loss);
}

void actor_return_detached(struct actor *actor, struct message *message, struct port *port,
                           struct request *call) {
    TRACE(actor->broker, on_abandon, actor, message);
    if (call)
        call_undeliver(actor, message, call);
    lock_scope(&actor->lock);
    message->holds_slot = false; /* actor_detach_message has released it */
    mailbox_push_front(&actor->mailbox, actor->account, message, port);
}

void actor_report_progress(struct actor *actor) {
    lock_scope(&actor->lock);
    blocked_sends_on_progress(actor);
}
