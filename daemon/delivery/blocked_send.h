/* A message that waits for room. It stands in line at its receiver's mailbox, and later messages line up
 * behind it, which keeps every sender's order. Once it is accepted or refused, the admission goes back to the
 * sender as control mail. It outlives a sender that goes first, so what was posted is still delivered. */
#pragma once

#include "daemon/actor/actor.h"

struct admission {
    struct mail mail;
    int error; /* once taken: 0 if the message was accepted */
    bool is_call, has_own_timeout, is_optional;

    struct message *message;
    struct handler *sender, *receiver; /* retained */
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

/* For an admission with an error. */
void admission_explain(const struct admission *admission, struct fault *fault);

/* The sender's runner, once it has taken the admission. */
void admission_free(struct admission *admission);

/* For the rest of core. The first four need the receiver's lock, and move what they decide to `settled`. */
void admission_fill_room(struct handler *receiver, struct list *settled);
void admission_refuse_port(struct port *port, struct list *settled);
void admission_accept_named(struct handler *receiver, struct list *settled); /* room or not */
void admission_expire_due(struct handler *receiver, uint64_t now, struct list *settled);

/* With no handler's lock held: sends each back to its sender. */
void admission_report(struct list *settled);

struct admission *admission_new(struct handler *sender, struct message *message, uint64_t deadline);

/* With the receiver's lock held. */
void admission_line_up(struct admission *admission);

/* Why a mailbox turned a message away. */
void admission_explain_full(const struct handler *receiver, const char *detail, struct fault *fault);
