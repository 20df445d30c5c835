/* Sending: the one way from any actor to any port. Only the sender's runner calls these. */
#pragma once

#include "daemon/delivery/blocked_send.h"
#include "daemon/delivery/request.h"

/* A name if `name` is not NULL, and otherwise a port id. */
struct address {
    uint64_t port;
    const char *name;
    size_t name_size;
};

enum if_full {
    IF_FULL_WAIT,     /* wait in turn, up to the timeout */
    IF_FULL_FAIL,     /* the sender cannot wait just now */
    IF_FULL_OVERFLOW, /* a last word: never waits, and may fill the mailbox to twice its size */
};

struct send {
    struct address to;
    struct value value;
    int64_t timeout_ms; /* for room; for a call, for room and the reply. May be TIMEOUT_DEFAULT or _FOREVER */
    uint64_t bounce;    /* 0, or the id of one of the sender's ports */
    bool optional;      /* a post to an absent name succeeds */
    bool is_relayed;    /* as in struct message */
    enum if_full if_full;
};

/* Copies the value. Returns an error if it is refused, and otherwise 0, with `*waiting` NULL if it is
 * accepted. If not NULL, the message waits for room, and the blocked comes back as control mail.
 * An isolate is refused at once with ISO_E_FULL by its own mailbox, and where its wait would close a cycle.
 */
int send_post(struct actor *sender, const struct send *send, struct blocked_send **waiting,
              struct fault *fault);

/* Likewise. Unless it returns an error, `*call` is a request that ends with the reply. If the message waits
 * and is then refused, the call ends with that error too. */
int send_call(struct actor *sender, const struct send *send, struct request **call,
              struct blocked_send **waiting, struct fault *fault);

/* For the rest of core. */

/* What an optional post forgives. A name whose port closes under the sender's hands is as absent as any. */
static inline bool post_finds_nobody(int error) {
    return error == ISO_E_NOT_FOUND || error == ISO_E_CLOSED;
}

/* Any thread: a post that never waits, on behalf of a sender that may be closed. */
int send_from_daemon(struct broker *broker, struct identity sender, uint64_t port_id, struct value value,
                     enum if_full room);

/* Counts it as a refusal when that fails for `what`, such as "a bounce". */
void post_count_unsent_notice(struct broker *broker, uint64_t port_id, int error, const char *what);

/* ISO_E_TOO_LARGE past `message_size`, or ISO_E_LIMIT if the daemon has no memory for a copy. */
int check_message_size(struct broker *broker, struct value value, const char *noun, struct fault *fault);

void post_forget_recent(struct actor *sender);

/* Counts a refusal, and logs it at a bounded rate. */
void record_refusal(struct actor *sender, const struct fault *fault);

/* Likewise, for a message that had found its port. */
void post_refuse(struct actor *sender, struct actor *receiver, const struct message *message,
                 const struct fault *fault);
