/* A message that waits for room. It stands in line at its receiver's mailbox, and later messages line up
 * behind it, which keeps every sender's order. Once it is accepted or refused, the blocked goes back to the
 * sender as control mail. It outlives a sender that goes first, so what was posted is still delivered. */
#pragma once

#include "daemon/actor/actor.h"

struct blocked_send {
    struct mail mail;
    int error; /* once taken: 0 if the message was accepted */
    bool is_call, has_own_timeout, is_optional;

    struct message *message;
    struct actor *sender, *receiver; /* retained */
    struct list port_link;
    struct pqueue_node deadline;
    uint64_t port;

    /* For the sender's runner to use. */
    uint64_t tag, ordinal, sequence;
    struct list sender_link;
    uint32_t frame_size;

    uint8_t name_size;
    char name[]; /* ends in a NUL */
};

/* For an blocked with an error. */
void blocked_send_explain(const struct blocked_send *blocked, struct fault *fault);

/* The sender's runner, once it has taken the blocked. */
void blocked_send_free(struct blocked_send *blocked);

/* For the rest of core. The first four need the receiver's lock, and move what they decide to `settled`. */
void admission_fill_room(struct actor *receiver, struct list *settled);
void admission_refuse_port(struct port *port, struct list *settled);
void admission_accept_named(struct actor *receiver, struct list *settled); /* room or not */
void admission_expire_due(struct actor *receiver, uint64_t now, struct list *settled);

/* With no actor's lock held: sends each back to its sender. */
void admission_report(struct list *settled);

struct blocked_send *admission_new(struct actor *sender, struct message *message, uint64_t deadline);

/* With the receiver's lock held. */
void admission_line_up(struct blocked_send *blocked);

/* Why a mailbox turned a message away. */
void admission_explain_full(const struct actor *receiver, const char *detail, struct fault *fault);
