/* The send path: the one way from any actor to any port. It resolves the address, builds the message, and
 * offers it to the port's owner through that actor's operations. It knows nothing of the kinds
 * of receiver. */
#pragma once

#include "daemon/delivery/address.h"
#include "daemon/delivery/blocked_send.h"
#include "daemon/delivery/request.h"

/* What a send does if the receiver has no room. */
enum if_full {
    IF_FULL_WAIT,     /* it blocks, until the timeout at most */
    IF_FULL_FAIL,     /* the sender cannot wait just now */
    IF_FULL_OVERFLOW, /* the sender can never wait, so the message may fill the mailbox to twice its limit */
};

struct send {
    struct address to;
    struct identifier method; /* its `text` is NULL for none */
    struct value value;
    int64_t timeout_ms; /* to wait for room and any reply; may be TIMEOUT_DEFAULT or TIMEOUT_FOREVER */
    uint64_t bounce;    /* 0, or the sender's port that gets the message back if it becomes a dead letter */
    bool optional;      /* a post to a name that nobody holds succeeds */
    bool takes_parts;   /* the call may be a stream (stream.h) */
    bool is_local_only; /* as in struct message */
    enum if_full if_full;
};

/* For the sender's runner: posts a copy of the value. There are three outcomes.
 * - Refused: it returns an error.
 * - Accepted: it returns 0, and sets `*blocked` to NULL.
 * - Blocked: it returns 0 and sets `*blocked`, which comes back later in the mailbox, with the outcome.
 * A send that would deadlock if it blocked is refused with ISO_E_FULL. */
int send_post(struct actor *sender, const struct send *send, struct blocked_send **blocked,
              struct fault *fault);

/* Like send_post, for a call. Unless it returns an error, `*call` is a request that ends with the reply. If
 * the send blocks and is refused later, the request ends with that error. */
int send_call(struct actor *sender, const struct send *send, struct request **call,
              struct blocked_send **blocked, struct fault *fault);

/* These two are the first and the last step of a post, for a receiver that takes it by other means, whoever
 * holds its name. The first builds the message for `port`. The second records a refusal and frees the
 * message, which may be NULL. It returns the error, or 0 if the send is optional and the error says that it
 * is absent. */
int send_prepare_for(struct actor *sender, const struct send *send, struct port *port,
                     struct send_attempt *attempt, struct fault *fault);
__attribute__((cold)) int send_fail(struct actor *sender, const struct send *send, struct message *message,
                                    bool is_call, const struct fault *fault);

/* For any thread that holds no actor's lock: posts in the name of `sender`, who may have gone. It never
 * blocks. The class is ADMISSION_NORMAL or ADMISSION_OVERFLOW. */
int send_from_daemon(struct broker *broker, struct identity sender, uint64_t port_id, struct value value,
                     enum admission_class class);

/* Returns ISO_E_TOO_LARGE if the value is past message_size, or ISO_E_LIMIT if the daemon has no memory for a
 * copy. `noun` is what the error calls the value. */
int check_message_size(struct broker *broker, struct value value, const char *noun, struct fault *fault);

/* Does what check_message_size does, for a reply or a part for `caller`. Hold no actor's lock. */
int check_reply_size(struct actor *caller, struct value value, const char *noun, struct fault *fault);
