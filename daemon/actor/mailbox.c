#include "daemon/actor/mailbox.h"

#include "daemon/account/counters.h"
#include "daemon/actor/port.h"

void mailbox_init(struct mailbox *mailbox) {
    *mailbox = (struct mailbox){.progress_deadline = NEVER};
    list_init(&mailbox->send_outcomes);
    list_init(&mailbox->normal);
    list_init(&mailbox->skipped);
    list_init(&mailbox->wait_queue);
}

void mailbox_charge_shared(struct mailbox *mailbox, struct account *account, size_t size) {
    mailbox->used += size;
    mailbox->shared += size;
    account_charge_queued_blobs(account, size);
}

__attribute__((noinline)) void mailbox_charge_with_blobs(struct mailbox *mailbox, struct account *account,
                                                         const struct message *message) {
    mailbox_charge_shared(mailbox, account, message_shared_cost(message));
    mailbox_charge(mailbox, account, message_own_cost(message));
}

void mailbox_refund_shared(struct mailbox *mailbox, struct account *account, size_t size) {
    assert(size <= mailbox->shared);
    mailbox->used -= size;
    mailbox->shared -= size;
    account_refund_queued_blobs(account, size);
}

void mailbox_push(struct mailbox *mailbox, struct account *account, struct message *message) {
    struct port *port = message->port;
    message->next_for_port = NULL;
    *(port->first ? &port->last->next_for_port : &port->first) = message;
    port->last = message;
    port->queued++;
    mailbox->queued++;
    list_append(&mailbox->normal, &message->mail.link);
    mailbox_charge_message(mailbox, account, message);
}

void mailbox_push_front(struct mailbox *mailbox, struct account *account, struct message *message,
                        struct port *port) {
    message->port = port;
    message->to = port->id;
    message->was_skipped = false;
    message->next_for_port = port->first;
    if (!port->first)
        port->last = message;
    port->first = message;
    port->queued++;
    mailbox->queued++;
    counter_add(COUNTER_REQUEUED, 1);
    list_prepend(&mailbox->normal, &message->mail.link);
    mailbox_charge_message(mailbox, account, message);
}

struct message *mailbox_pop_for_port(struct mailbox *mailbox, struct port *port) {
    struct message *message = port->first;
    if (!message)
        return NULL;
    port->first = message->next_for_port;
    port->queued--;
    mailbox->queued--;
    counter_add(COUNTER_DEQUEUED, 1);
    list_remove(&message->mail.link);
    return message;
}

struct message *mailbox_remove_after(struct mailbox *mailbox, struct message *previous) {
    struct message *message = previous->next_for_port;
    struct port *port = message->port;
    previous->next_for_port = message->next_for_port;
    if (port->last == message)
        port->last = previous;
    port->queued--;
    mailbox->queued--;
    counter_add(COUNTER_DEQUEUED, 1);
    list_remove(&message->mail.link);
    return message;
}

void mailbox_requeue_skipped(struct mailbox *mailbox, struct port *port) {
    struct message *oldest = port->first;
    if (!oldest || !oldest->was_skipped || port->mode == PORT_ON_HOLD)
        return;
    /* A message on the list `skipped` keeps its place there, unless code is now waiting to receive it. */
    if (port->mode == PORT_TO_HANDLER && !list_is_empty(&oldest->mail.link))
        return;
    list_remove(&oldest->mail.link);
    list_prepend(&mailbox->normal, &oldest->mail.link);
}

struct mail *mailbox_pop(struct mailbox *mailbox, enum mail_filter filter, bool is_saturated,
                         bool has_paused_ports) {
    struct list *link = list_pop(&mailbox->send_outcomes);
    if (link || filter == SEND_OUTCOMES_ONLY)
        return link ? container_of(link, struct mail, link) : NULL;
    while ((!is_saturated && !has_paused_ports && (link = list_pop(&mailbox->skipped))) ||
           (link = list_pop(&mailbox->normal))) {
        struct mail *mail = container_of(link, struct mail, link);
        if (mail->kind != MAIL_MESSAGE)
            return mail;
        struct message *message = container_of(mail, struct message, mail);
        struct port *port = message->port;
        bool deferred = (is_saturated && port->mode == PORT_TO_HANDLER) || port->is_paused;
        if (deferred || port->mode == PORT_ON_HOLD || port->first != message) {
            message->was_skipped = true;
            if (deferred)
                list_append(&mailbox->skipped, link);
            continue;
        }
        mailbox_pop_for_port(mailbox, port);
        port->received++;
        mailbox_requeue_skipped(mailbox, port);
        return mail;
    }
    return NULL;
}

void mailbox_take_in_order(struct mailbox *mailbox, struct list *taken) {
    DEFINE_LIST(results);
    for (struct list *link; (link = list_pop(&mailbox->skipped)) || (link = list_pop(&mailbox->normal));) {
        if (container_of(link, struct mail, link)->kind != MAIL_MESSAGE) {
            list_append(&results, link);
            continue;
        }
        struct port *port = container_of(link, struct message, mail.link)->port;
        while (taken->previous != link)
            list_append(taken, &mailbox_pop_for_port(mailbox, port)->mail.link);
    }
    list_for_each (result, &results, struct mail, link)
        list_move(&mailbox->normal, &result->link);
}
