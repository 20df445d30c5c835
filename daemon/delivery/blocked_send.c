#include "daemon/delivery/blocked_send.h"

#include "daemon/delivery/enqueue.h"
#include "daemon/dispatch/hub.h"
#include "daemon/isolate/isolate.h"

#include <inttypes.h>
#include <stdlib.h>

struct blocked_send *admission_new(struct actor *sender, struct message *message, uint64_t deadline) {
    struct blocked_send *blocked = malloc(sizeof *blocked + message->name_size + 1);
    if (!blocked)
        return NULL;
    *blocked = (struct blocked_send){.mail.kind = MAIL_BLOCKED_SEND,
                                     .is_call = message->call != NULL,
                                     .message = message,
                                     .sender = actor_retain(sender),
                                     .receiver = actor_retain(message->port->owner),
                                     .deadline.key = deadline,
                                     .port = message->to,
                                     .name_size = message->name_size};
    list_init(&blocked->sender_link);
    list_init(&blocked->port_link);
    memcpy(blocked->name, message_name(message), message->name_size);
    blocked->name[message->name_size] = '\0';
    return blocked;
}

void blocked_send_free(struct blocked_send *blocked) {
    actor_release(blocked->sender);
    actor_release(blocked->receiver);
    free(blocked);
}

static void account(struct blocked_send *blocked, bool joins) {
    struct mailbox *mailbox = &blocked->receiver->mailbox;
    struct request *call = blocked->message->call;
    size_t cost = sizeof *blocked + message_cost(blocked->message), before = mailbox->waiting_bytes;
    mailbox->waiting_bytes = joins ? before + cost : before - cost;
    account_update(&blocked->receiver->broker->account, before, mailbox->waiting_bytes);
    if (call && joins && !blocked->has_own_timeout)
        atomic_fetch_or(&call->state, REQUEST_SET_ASIDE);
}

void admission_line_up(struct blocked_send *blocked) {
    struct actor *receiver = blocked->receiver;
    list_append(&receiver->mailbox.blocked, &blocked->mail.link);
    headless_list_append(&blocked->message->port->waiting, &blocked->port_link);
    pqueue_insert(&receiver->mailbox.waiting_deadlines, &blocked->deadline, blocked->deadline.key);
    account(blocked, true);
    actor_arm_timer(receiver, blocked->deadline.key);
}

static void settle(struct blocked_send *blocked, int error, struct list *settled) {
    struct actor *receiver = blocked->receiver, *expected = receiver;
    headless_list_remove(&blocked->message->port->waiting, &blocked->port_link);
    pqueue_remove(&receiver->mailbox.waiting_deadlines, &blocked->deadline);
    account(blocked, false);
    if (blocked->sender->ops->is_isolate)
        atomic_compare_exchange_strong(&blocked->sender->blocked_on, &expected, NULL);
    blocked->error = error;
    list_move(settled, &blocked->mail.link);
    if (error)
        return;
    if (blocked->message->call)
        atomic_fetch_and(&blocked->message->call->state, ~(unsigned)REQUEST_SET_ASIDE);
    arrival_accept(receiver, blocked->sender, blocked->message);
    blocked->message = NULL;
}

/* A send that had not returned was never made. It must not land behind the news of its sender's death, which
 * is delivered under the same lock. */
static bool died_waiting(struct actor *sender) {
    return sender->ops->is_isolate && actor_is_closed(sender) && isolate_of(sender)->runtime->can_suspend;
}

/* Then it is not room that its line waits for. */
static bool awaits_node(const struct actor *receiver) {
    return receiver->stopping && actor_is_route(receiver);
}

void admission_fill_room(struct actor *receiver, struct list *settled) {
    struct mailbox *mailbox = &receiver->mailbox;
    struct room room = room_for_waiters(receiver);
    if (room.used <= room.size / 2)
        mailbox->fail_fast = false;
    if (awaits_node(receiver))
        return;
    list_each (link, &mailbox->blocked) {
        struct blocked_send *blocked = container_of(link, struct blocked_send, mail.link);
        if (died_waiting(blocked->sender)) {
            settle(blocked, ISO_E_CLOSED, settled);
            continue;
        }
        if (relaxed_load(&blocked->message->port->closed) ||
            !room_takes(room_for_waiters(receiver), message_cost(blocked->message)))
            break;
        settle(blocked, 0, settled);
    }
}

void admission_refuse_port(struct port *port, struct list *settled) {
    int error = actor_is_route(port->owner) ? hub_of(port->owner)->fate : ISO_E_CLOSED;
    if (actor_is_closed(port->owner)) /* then all its ports close, and the line keeps its order */
        list_each (link, &port->owner->mailbox.blocked)
            settle(container_of(link, struct blocked_send, mail.link), error, settled);
    while (port->waiting)
        settle(container_of(port->waiting, struct blocked_send, port_link), error, settled);
}

void admission_accept_named(struct actor *receiver, struct list *settled) {
    list_each (link, &receiver->mailbox.blocked) {
        struct blocked_send *blocked = container_of(link, struct blocked_send, mail.link);
        if (blocked->name_size)
            settle(blocked, died_waiting(blocked->sender) ? ISO_E_CLOSED : 0, settled);
    }
}

/* A call that names no timeout waits for room no longer than it would for its reply. */
static bool is_cut_short(const struct blocked_send *blocked) {
    const struct limits *limits = &blocked->receiver->broker->limits;
    return blocked->is_call && limits->call_timeout < limits->send_timeout;
}

void admission_expire_due(struct actor *receiver, uint64_t now, struct list *settled) {
    struct mailbox *mailbox = &receiver->mailbox;
    if (pqueue_min_key(&mailbox->waiting_deadlines) > now)
        return;
    while (pqueue_min_key(&mailbox->waiting_deadlines) <= now) {
        struct blocked_send *blocked =
            container_of(mailbox->waiting_deadlines.first, struct blocked_send, deadline);
        int error = awaits_node(receiver) ? ISO_E_UNREACHABLE : ISO_E_FULL;
        mailbox->fail_fast |= error == ISO_E_FULL && !blocked->has_own_timeout && !is_cut_short(blocked);
        settle(blocked, blocked->is_call && blocked->has_own_timeout ? ISO_E_TIMEOUT : error, settled);
    }
    admission_fill_room(receiver, settled); /* a smaller message may have been next in line */
}

void admission_explain_full(const struct actor *receiver, const char *detail, struct fault *fault) {
    fault_format(fault, ISO_E_FULL, "the mailbox of %s is full (limit mailbox_size, %" PRIu64 " bytes)%s",
                 actor_title(receiver).text, receiver->broker->limits.mailbox_size, detail);
}

static bool is_refused_by_route(const struct blocked_send *blocked) {
    return blocked->error == ISO_E_NOT_FOUND || blocked->error == ISO_E_UNREACHABLE;
}

void blocked_send_explain(const struct blocked_send *blocked, struct fault *fault) {
    if (blocked->error == ISO_E_CLOSED) {
        port_not_open(blocked->port, fault);
        return;
    }
    if (is_refused_by_route(blocked)) {
        if (hub_refuse(hub_of(blocked->receiver), fault) != blocked->error)
            fault_format(fault, blocked->error, "the node of \"%s\" did not answer in time", blocked->name);
        return;
    }
    admission_explain_full(blocked->receiver,
                           blocked->has_own_timeout ? ", and no room came in time"
                           : is_cut_short(blocked)  ? ", and no room came within call_timeout"
                                                    : ", and no room came within send_timeout",
                           fault);
    fault->code = blocked->error;
}

static void drop_refused(struct blocked_send *blocked) {
    struct fault fault;
    blocked_send_explain(blocked, &fault);
    if (blocked->is_optional && !blocked->is_call && post_finds_nobody(blocked->error))
        blocked->error = 0;
    else
        post_refuse(blocked->sender, blocked->receiver, blocked->message, &fault);
    value_notify_attachments(message_value(blocked->message), ATTACHMENT_REFUSED);
    struct request *call = blocked->message->call;
    if (call) {
        request_end(call, blocked->error, NULL, is_refused_by_route(blocked) ? strdup(fault.text) : NULL);
        request_release(call);
    }
    message_free(blocked->message);
    blocked->message = NULL;
}

void admission_report(struct list *settled) {
    for (struct list *link; (link = list_pop(settled));) {
        struct blocked_send *blocked = container_of(link, struct blocked_send, mail.link);
        struct actor *sender = blocked->sender;
        if (blocked->error)
            drop_refused(blocked);
        lock_acquire(&sender->lock);
        if (sender->retired) {
            lock_release(&sender->lock);
            blocked_send_free(blocked);
            continue;
        }
        list_append(&sender->mailbox.control, link);
        actor_schedule_and_unlock(sender, CONTROL_MAIL_ONLY);
    }
}
