/* Isolates' sockets, as core and the runtimes see them. A driver from the layer above does the work.
 *
 * A socket has one owner at a time, and a *handle* stands for one owner's time with it: whoever receives
 * the socket gets a new handle, and the sender's is dead from then on. Nothing here blocks. */
#pragma once

#include "daemon/isolate/endpoint.h"
#include "daemon/isolate/isolate.h"

enum socket_kind { SOCKET_LISTENER, SOCKET_STREAM, SOCKET_DATAGRAM };

/* What one isolate holds. It is made with the first socket, and freed with the isolate. */
struct socket_set {
    struct isolate *isolate;
    _Atomic size_t
        weight; /* in bytes; the driver's sums, which the runner copies to the isolate's accounts */
    atomic_uint count;

    /* The runner's. */
    size_t charged;
    unsigned counted;
    bool is_winding_down; /* a stop or a reload waits for the isolate's events */

    /* Under the driver's lock. */
    struct list held, lent;
    bool is_closed;
};

struct socket_handle {
    struct attachment attachment;
    enum socket_kind kind;
    struct socket *socket;    /* the driver's; retained */
    struct socket_set *owner; /* its isolate is retained */
    struct socket_handle
        *heir; /* the receiver's, retained while a message has this one; under the driver's lock */
};

enum socket_verb {
    SOCKET_CONNECT,
    SOCKET_ACCEPT,
    SOCKET_READ,      /* `size` bytes, or with 0 what is there */
    SOCKET_READ_LINE, /* of at most `size` bytes */
    SOCKET_WRITE,
    SOCKET_RECEIVE,
    SOCKET_SEND,
};

/* Zeroed but for the first part. While it waits, it and its `data` must stay where they are. */
struct socket_operation {
    enum socket_verb verb;
    struct socket_handle *handle;
    const uint8_t *data;
    size_t size;
    struct endpoint *to; /* of a datagram; NULL on a connected socket */

    /* The driver's, under the socket's lock. */
    struct list link;
    struct request *request;
    size_t progress;
    bool is_waiting, is_woken, is_done;
};

struct socket_outcome {
    struct buffer *bytes; /* the caller's, for what is read */
    bool is_end, is_unended_line;
    struct socket_handle *accepted;
    struct endpoint_text sender;
    uint64_t retry_at; /* with SOCKET_WAITS: a time to try again even if not woken, or 0 */
};

enum { SOCKET_WAITS = 1 };

struct socket_info {
    enum socket_kind kind;
    bool is_open;
    struct endpoint_text address, remote; /* empty if there is none */
};

/* Handles that these give have a reference for the caller. The first group is for the owner's runner. */
struct socket_driver {
    /* Both check the isolate's grants. A datagram socket may be bound to NULL, which is any port. What `dial`
     * gives is of no use until a SOCKET_CONNECT has succeeded. */
    int (*bind)(struct isolate *isolate, enum socket_kind kind, struct endpoint *at,
                struct socket_handle **out, struct fault *fault);
    int (*dial)(struct isolate *isolate, enum socket_kind kind, struct endpoint *to,
                struct socket_handle **out, struct fault *fault);
    /* For a handle that came in a message. The result is only borrowed, for as long as the message lasts, and
     * is NULL if another has taken the socket. */
    struct socket_handle *(*claim)(struct isolate *isolate, struct socket_handle *sent);

    /* 0, an error, or SOCKET_WAITS. After that the caller must `cancel`, or `wait` and then `attempt` again.
     * The request ends when that is worth while. */
    int (*attempt)(struct socket_operation *operation, struct socket_outcome *outcome, struct fault *fault);
    void (*wait)(struct socket_operation *operation, struct request *request);
    /* Whether it was a write that had begun, whose rest is then still sent. */
    bool (*cancel)(struct socket_operation *operation);

    int (*shut_down)(struct socket_handle *handle, struct fault *fault);
    void (*close)(struct socket_handle *handle);
    void (*describe)(struct socket_handle *handle, struct socket_info *info);
    void (*wake_all)(struct socket_set *set);

    /* With the registry held. */
    /* Describes up to `most` of its sockets, and returns how many. */
    size_t (*describe_all)(struct socket_set *set, struct socket_info *info, size_t most);
    void (*reclaim_lent)(struct socket_set *set); /* what it lent for a reload that has failed */
    void (*keep_for_successor)(struct socket_set *set, struct isolate *successor);
    void (*close_all)(struct socket_set *set, enum end_reason reason);
};

static inline const struct socket_driver *socket_driver_of(const struct isolate *isolate) {
    return isolate->actor.broker->socket_driver;
}

/* Runner, with no lock held. NULL if it has ended, or there is no memory. */
struct socket_set *socket_set_of(struct isolate *isolate);

/* Runner: refunds what is no longer held, and returns how much more is held than is charged. */
size_t socket_set_reconcile(struct socket_set *set);

/* For the rest of core. Runner, between events. */
void socket_set_update(struct socket_set *set);
