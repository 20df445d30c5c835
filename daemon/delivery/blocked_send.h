/* A blocked send is a message that its receiver could not take yet. It waits in the receiver's wait queue,
 * and later messages wait behind it, which keeps the order of each sender's messages. Once it is accepted or
 * refused, the struct goes to the sender's mailbox as a *send outcome*, which tells the sender how it ended.
 * No thread sleeps meanwhile: the sender's runtime or connection decides what else the sender may do.
 *
 * A timeout that the sender gave is a deadline, and so is a call's. But send_timeout counts from the
 * receiver's last *progress*, which is a message finished or a blocked send accepted. So a slow and steady
 * receiver holds its senders back for as long as it takes. */
#pragma once

#include "daemon/delivery/admission.h"

struct blocked_send {
    struct mail mail; /* in the receiver's wait queue, and afterwards in the sender's `send_outcomes` */
    int8_t error;     /* the outcome: 0 if the message was accepted */
    uint8_t name_size;
    bool is_call : 1, has_own_timeout : 1, is_optional : 1;
    bool saw_no_progress : 1; /* it was refused because of send_timeout */
    bool will_fail : 1;       /* it is deferred, and was sure to be refused when it began to wait */
    bool is_deferred;         /* it waits for its receiver's answer, and is in no wait queue */
    uint32_t sender_cost; /* for the sender's runner: what it counts against its own limit on blocked sends */
    char *error_text;     /* NULL, or the receiver's own words for the error */

    struct message *message;         /* NULL once the outcome is with the sender */
    struct actor *sender, *receiver; /* retained */
    struct list port_link;
    struct pqueue_node deadline; /* its key is NEVER for a post with the default timeout */
    uint64_t port;

    /* For the sender's runner to use. A connection keeps the frame's id, the post's number and the send's
     * place among its blocked sends. A peer keeps the record's serial in `tag`, the receiver's last known
     * progress_count in `ordinal`, and its session in `sequence`. */
    uint64_t tag, ordinal, sequence;
    struct list sender_link;

    char name[]; /* the name that was addressed, if any; ends in a NUL */
};

/* Returns NULL if out of memory. */
struct blocked_send *blocked_send_new(const struct send_attempt *attempt);

/* For the sender's runner, once it has taken the outcome from its mailbox. Only an error can be explained. */
void blocked_send_explain(const struct blocked_send *blocked, struct fault *fault);
void blocked_send_free(struct blocked_send *blocked);

/* What an optional post does not count as an error. A name whose port closes during the send is
 * absent too. */
static inline bool is_absent_error(int error) {
    return error == ISO_E_NOT_FOUND || error == ISO_E_CLOSED;
}

/* These need the receiver's lock. Senders cannot be told under that lock, so each function moves the sends
 * that it ends to the list `ended`, for blocked_sends_report. */

/* Appends it to its receiver's wait queue. */
void blocked_send_wait(struct blocked_send *blocked);

/* Ends one send. If `error` is 0, its message goes into the mailbox, unless its sender's death has cancelled
 * it. `error_text` may be NULL. */
void blocked_send_end(struct blocked_send *blocked, int error, const char *error_text, struct list *ended);

/* Hands a send to the receiver that has answered ADMIT_DEFERRED. Only that receiver can end it. Returns false
 * instead if out of memory. */
bool blocked_send_defer(struct blocked_send *blocked);

/* Moves a post from the wait queue to blocked_send_defer. If that fails, the post is refused. */
void blocked_send_defer_waiting(struct blocked_send *blocked, struct list *ended);

/* Ends a deferred send. If `failure` is NULL, the receiver has accepted the post and has finished it. */
void blocked_send_end_deferred(struct blocked_send *blocked, const struct fault *failure, struct list *ended);

/* The receiver has made progress, so send_timeout starts again. Call blocked_sends_retry next. */
void blocked_sends_on_progress(struct actor *receiver);

/* Accepts the oldest sends for as long as they fit. */
void blocked_sends_retry(struct actor *receiver, struct list *ended);

/* Returns false if blocked_sends_retry would have nothing to do, which is the usual case. */
static inline bool blocked_sends_need_retry(const struct actor *receiver) {
    return receiver->mailbox.fail_fast || !list_is_empty(&receiver->mailbox.wait_queue);
}

/* Accepts every send that was addressed to a name, whether or not it fits. */
void blocked_sends_accept_named(struct actor *receiver, struct list *ended);

/* Refuses every send to the port. */
void blocked_sends_refuse(struct port *port, int error, const char *error_text, struct list *ended);

/* Refuses the sends whose time is up, but only so many at once. Returns when to call it again, or NEVER. */
uint64_t blocked_sends_expire(struct actor *receiver, uint64_t now, struct list *ended);

/* For the sender's runner, with no lock held. Refuses the send with this error, unless it is deferred or has
 * ended. */
void blocked_send_withdraw(struct blocked_send *blocked, const struct fault *fault);

/* Withdraws the send of a cancelled call, and accepts the sends behind it that fit. */
void blocked_send_cancel(struct blocked_send *blocked, const struct fault *fault);

/* With no actor's lock held: gives each send on the list to its sender, and empties the list. */
void blocked_sends_report(struct list *ended);
