#include "daemon/delivery/blocked_send.h"

#include "daemon/delivery/enqueue.h"
#include "daemon/dispatch/hub.h"
#include "daemon/isolate/isolate.h"

#include <inttypes.h>
#include <stdlib.h>

struct admission *admission_new(struct handler *sender, struct message *message, uint64_t deadline) {
    struct admission *admission = malloc(sizeof *admission + message->name_size + 1);
    if (!admission)
        return NULL;
    *admission = (struct admission){.mail.kind = MAIL_ADMISSION,
                                    .is_call = message->call != NULL,
                                    .message = message,
                                    .sender = handler_retain(sender),
                                    .receiver = handler_retain(message->port->owner),
                                    .deadline.key = deadline,
                                    .port = message->to,
                                    .name_size = message->name_size};
    list_init(&admission->sender_link);
    list_init(&admission->port_link);
    memcpy(admission->name, message_name(message), message->name_size);
    admission->name[message->name_size] = '\0';
    return admission;
}

void admission_free(struct admission *admission) {
    handler_release(admission->sender);
    handler_release(admission->receiver);
    free(admission);
}

static void account(struct admission *admission, bool joins) {
    struct mailbox *mailbox = &admission->receiver->mailbox;
    struct request *call = admission->message->call;
    size_t cost = sizeof *admission + message_cost(admission->message), before = mailbox->waiting_bytes;
    mailbox->waiting_bytes = joins ? before + cost : before - cost;
    account_update(&admission->receiver->broker->account, before, mailbox->waiting_bytes);
    if (call && joins && !admission->has_own_timeout)
        atomic_fetch_or(&call->state, REQUEST_SET_ASIDE);
}

void admission_line_up(struct admission *admission) {
    struct handler *receiver = admission->receiver;
    list_append(&receiver->mailbox.waiting, &admission->mail.link);
    circle_join(&admission->message->port->waiting, &admission->port_link);
    pqueue_insert(&receiver->mailbox.waiting_deadlines, &admission->deadline, admission->deadline.key);
    account(admission, true);
    actor_arm_timer(receiver, admission->deadline.key);
}

static void settle(struct admission *admission, int error, struct list *settled) {
    struct handler *receiver = admission->receiver, *expected = receiver;
    circle_leave(&admission->message->port->waiting, &admission->port_link);
    pqueue_remove(&receiver->mailbox.waiting_deadlines, &admission->deadline);
    account(admission, false);
    if (admission->sender->type->is_isolate)
        atomic_compare_exchange_strong(&admission->sender->waits_on, &expected, NULL);
    admission->error = error;
    list_move(settled, &admission->mail.link);
    if (error)
        return;
    if (admission->message->call)
        atomic_fetch_and(&admission->message->call->state, ~(unsigned)REQUEST_SET_ASIDE);
    arrival_accept(receiver, admission->sender, admission->message);
    admission->message = NULL;
}

/* A send that had not returned was never made. It must not land behind the news of its sender's death, which
 * is delivered under the same lock. */
static bool died_waiting(struct handler *sender) {
    return sender->type->is_isolate && handler_is_closed(sender) && isolate_of(sender)->runtime->can_suspend;
}

/* Then it is not room that its line waits for. */
static bool awaits_node(const struct handler *receiver) {
    return receiver->stopping && handler_is_route(receiver);
}

void admission_fill_room(struct handler *receiver, struct list *settled) {
    struct mailbox *mailbox = &receiver->mailbox;
    struct room room = room_for_waiters(receiver);
    if (room.used <= room.size / 2)
        mailbox->jammed = false;
    if (awaits_node(receiver))
        return;
    list_each (link, &mailbox->waiting) {
        struct admission *admission = container_of(link, struct admission, mail.link);
        if (died_waiting(admission->sender)) {
            settle(admission, ISO_E_CLOSED, settled);
            continue;
        }
        if (relaxed_load(&admission->message->port->closed) ||
            !room_takes(room_for_waiters(receiver), message_cost(admission->message)))
            break;
        settle(admission, 0, settled);
    }
}

void admission_refuse_port(struct port *port, struct list *settled) {
    int error = handler_is_route(port->owner) ? hub_of(port->owner)->fate : ISO_E_CLOSED;
    if (handler_is_closed(port->owner)) /* then all its ports close, and the line keeps its order */
        list_each (link, &port->owner->mailbox.waiting)
            settle(container_of(link, struct admission, mail.link), error, settled);
    while (port->waiting)
        settle(container_of(port->waiting, struct admission, port_link), error, settled);
}

void admission_accept_named(struct handler *receiver, struct list *settled) {
    list_each (link, &receiver->mailbox.waiting) {
        struct admission *admission = container_of(link, struct admission, mail.link);
        if (admission->name_size)
            settle(admission, died_waiting(admission->sender) ? ISO_E_CLOSED : 0, settled);
    }
}

/* A call that names no timeout waits for room no longer than it would for its reply. */
static bool is_cut_short(const struct admission *admission) {
    const struct limits *limits = &admission->receiver->broker->limits;
    return admission->is_call && limits->call_timeout < limits->send_timeout;
}

void admission_expire_due(struct handler *receiver, uint64_t now, struct list *settled) {
    struct mailbox *mailbox = &receiver->mailbox;
    if (pqueue_min_key(&mailbox->waiting_deadlines) > now)
        return;
    while (pqueue_min_key(&mailbox->waiting_deadlines) <= now) {
        struct admission *admission =
            container_of(mailbox->waiting_deadlines.first, struct admission, deadline);
        int error = awaits_node(receiver) ? ISO_E_UNREACHABLE : ISO_E_FULL;
        mailbox->jammed |= error == ISO_E_FULL && !admission->has_own_timeout && !is_cut_short(admission);
        settle(admission, admission->is_call && admission->has_own_timeout ? ISO_E_TIMEOUT : error, settled);
    }
    admission_fill_room(receiver, settled); /* a smaller message may have been next in line */
}

void admission_explain_full(const struct handler *receiver, const char *detail, struct fault *fault) {
    fault_format(fault, ISO_E_FULL, "the mailbox of %s is full (limit mailbox_size, %" PRIu64 " bytes)%s",
                 handler_title(receiver).text, receiver->broker->limits.mailbox_size, detail);
}

static bool is_refused_by_route(const struct admission *admission) {
    return admission->error == ISO_E_NOT_FOUND || admission->error == ISO_E_UNREACHABLE;
}

void admission_explain(const struct admission *admission, struct fault *fault) {
    if (admission->error == ISO_E_CLOSED) {
        port_not_open(admission->port, fault);
        return;
    }
    if (is_refused_by_route(admission)) {
        if (hub_refuse(hub_of(admission->receiver), fault) != admission->error)
            fault_format(fault, admission->error, "the node of \"%s\" did not answer in time",
                         admission->name);
        return;
    }
    admission_explain_full(admission->receiver,
                           admission->has_own_timeout ? ", and no room came in time"
                           : is_cut_short(admission)  ? ", and no room came within call_timeout"
                                                      : ", and no room came within send_timeout",
                           fault);
    fault->code = admission->error;
}

static void drop_refused(struct admission *admission) {
    struct fault fault;
    admission_explain(admission, &fault);
    if (admission->is_optional && !admission->is_call && post_finds_nobody(admission->error))
        admission->error = 0;
    else
        post_refuse(admission->sender, admission->receiver, admission->message, &fault);
    value_tell_parcels(message_value(admission->message), PARCEL_REFUSED);
    struct request *call = admission->message->call;
    if (call) {
        request_end(call, admission->error, NULL, is_refused_by_route(admission) ? strdup(fault.text) : NULL);
        request_release(call);
    }
    message_free(admission->message);
    admission->message = NULL;
}

void admission_report(struct list *settled) {
    for (struct list *link; (link = list_pop(settled));) {
        struct admission *admission = container_of(link, struct admission, mail.link);
        struct handler *sender = admission->sender;
        if (admission->error)
            drop_refused(admission);
        lock_acquire(&sender->lock);
        if (sender->retired) {
            lock_release(&sender->lock);
            admission_free(admission);
            continue;
        }
        list_append(&sender->mailbox.control, link);
        handler_wake_and_unlock(sender, REACH_CONTROL);
    }
}
