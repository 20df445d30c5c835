/* An actor's inbox: a control queue and a normal queue under one byte budget, and the line of senders who
 * wait for room. It is only a data structure: the actor's lock guards it, and it wakes nobody.
 *
 * A queued message is also on its port's own list. So closing a port finds its messages at once, and a
 * message that its port cannot take yet leaves the queue but keeps its place, and its charge. */
#pragma once

#include "daemon/account/account.h"
#include "daemon/actor/message.h"
#include "daemon/base/pqueue.h"

struct mailbox {
    struct list control, normal;
    struct list deferred; /* in order: what came up while the actor was saturated or holding */
    struct list blocked;  /* admissions, in turn */
    size_t used, waiting_bytes;
    uint32_t queued; /* messages */
    bool fail_fast;  /* a sender gave up, and it has not been half empty since */
    bool is_crowded; /* the log was told, and no message has found it a quarter full or less since */
    struct pqueue waiting_deadlines;
};

enum mail_filter { CONTROL_MAIL_ONLY, ALL_MAIL };

void mailbox_init(struct mailbox *mailbox);

static inline void mailbox_charge(struct mailbox *mailbox, struct account *account, size_t size) {
    account_update(account, mailbox->used, mailbox->used + size);
    mailbox->used += size;
}

static inline void mailbox_refund(struct mailbox *mailbox, struct account *account, size_t size) {
    account_update(account, mailbox->used, mailbox->used - size);
    mailbox->used -= size;
}

/* Queues and charges a message for message->port. The caller has checked for room. arrival.h, which counts
 * it, is the way in. */
void mailbox_push(struct mailbox *mailbox, struct account *account, struct message *message);

/* Likewise for one that was accepted elsewhere: it goes to `port`, ahead of all. */
void mailbox_push_first(struct mailbox *mailbox, struct account *account, struct message *message,
                        struct port *port);

/* The next mail within reach, control first, or NULL. A message stays charged. While `saturated`, only
 * ports whose gate is PORT_TO_RECEIVE get messages. While `holding`, those that are held get none. */
struct mail *mailbox_pop(struct mailbox *mailbox, enum mail_filter reach, bool saturated, bool holding);

/* Moves the messages in the queues to `taken`, each behind its port's older ones. They stay charged. */
void mailbox_take_in_order(struct mailbox *mailbox, struct list *taken);

/* Takes out the port's oldest message, wherever it waits, or returns NULL. It stays charged. */
struct message *mailbox_pop_for_port(struct mailbox *mailbox, struct port *port);

/* Puts the port's oldest message first in the queue, if the queue has passed it over. */
void mailbox_revisit(struct mailbox *mailbox, struct port *port);
