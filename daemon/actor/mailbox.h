/* The queues of one actor. This is only a data structure: the actor's lock guards it, and it wakes nobody.
 * daemon/delivery/admission.h decides what may enter.
 *
 * A queued message is also on a list of its port. So closing a port finds its messages at once, and a message
 * that its port cannot take yet can leave the queue without losing its place among that port's messages. */
#pragma once

#include "daemon/actor/message.h"
#include "daemon/base/pqueue.h"

struct mailbox {
    struct list send_outcomes; /* the actor's own blocked sends that have ended; these are taken first */
    struct list normal;        /* messages and results, in the order of their arrival */
    struct list skipped;    /* messages that were skipped while the actor was saturated or the port paused */
    struct list wait_queue; /* other actors' blocked sends to this actor, oldest first */
    size_t used;            /* bytes, against mailbox_size; mail counts until the actor has finished it */
    size_t shared; /* the part of `used` that is in blobs, which pay the daemon's account themselves */
    size_t wait_queue_bytes;
    size_t result_bytes; /* the memory that the results in `normal` take, with their requests */
    size_t part_bytes;   /* the cost of the parts that wait in the actor's streams */
    uint32_t queued;     /* how many messages wait to be taken */
    bool fail_fast;  /* until the actor makes progress, sends with the default timeout are refused at once */
    bool is_crowded; /* the log has said that it is nearly full, and it has not drained since */
    _Atomic uint16_t progress_count; /* changes at each progress while sends are blocked; needs no lock */
    struct pqueue wait_deadlines;    /* of the blocked sends that have a deadline of their own */
    uint64_t progress_deadline; /* those with the default timeout are refused then; progress puts it off */
};

enum mail_filter { SEND_OUTCOMES_ONLY, ALL_MAIL };

void mailbox_init(struct mailbox *mailbox);

/* These are for bytes that are not in blobs. */
static inline void mailbox_charge(struct mailbox *mailbox, struct account *account, size_t size) {
    size_t own = mailbox->used - mailbox->shared;
    mailbox->used += size;
    account_update_queued(account, own, own + size);
}

static inline void mailbox_refund(struct mailbox *mailbox, struct account *account, size_t size) {
    size_t own = mailbox->used - mailbox->shared;
    assert(size <= own);
    mailbox->used -= size;
    account_update_queued(account, own, own - size);
}

/* These are for bytes in blobs. */
void mailbox_charge_shared(struct mailbox *mailbox, struct account *account, size_t size);
void mailbox_refund_shared(struct mailbox *mailbox, struct account *account, size_t size);

void mailbox_charge_with_blobs(struct mailbox *mailbox, struct account *account,
                               const struct message *message);

static inline void mailbox_charge_message(struct mailbox *mailbox, struct account *account,
                                          const struct message *message) {
    if (message_has_blobs(message))
        mailbox_charge_with_blobs(mailbox, account, message);
    else
        mailbox_charge(mailbox, account, message_cost(message));
}

static inline void mailbox_refund_message(struct mailbox *mailbox, struct account *account,
                                          const struct message *message) {
    size_t cost = message_cost(message);
    if (message_has_blobs(message)) {
        mailbox_refund_shared(mailbox, account, message_shared_cost(message));
        cost = message_own_cost(message);
    }
    mailbox_refund(mailbox, account, cost);
}

/* Queues the message for message->port, and charges for it. */
void mailbox_push(struct mailbox *mailbox, struct account *account, struct message *message);

/* Queues a message that another mailbox accepted earlier, for `port` and ahead of all others, and charges for
 * it. */
void mailbox_push_front(struct mailbox *mailbox, struct account *account, struct message *message,
                        struct port *port);

/* Takes the next mail that passes the filter, or returns NULL. It stays charged. While the actor
 * `is_saturated`, only ports in the mode PORT_TO_RECEIVE get messages. A paused port gets none. */
struct mail *mailbox_pop(struct mailbox *mailbox, enum mail_filter filter, bool is_saturated,
                         bool has_paused_ports);

/* Takes the port's oldest message, wherever it waits, or returns NULL. It stays charged. */
struct message *mailbox_pop_for_port(struct mailbox *mailbox, struct port *port);

/* Takes out the message that follows `previous` for its port. There must be one. It refunds nothing. */
struct message *mailbox_remove_after(struct mailbox *mailbox, struct message *previous);

/* Moves the messages in the queues to `taken`, and keeps the order of each port's messages. They stay
 * charged. */
void mailbox_take_in_order(struct mailbox *mailbox, struct list *taken);

/* If the port's oldest message was skipped and may now be taken, puts it at the front of the queue. */
void mailbox_requeue_skipped(struct mailbox *mailbox, struct port *port);
