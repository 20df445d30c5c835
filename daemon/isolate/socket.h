/* The interface to isolates' sockets, for this folder and the runtimes. daemon/sockets implements it, and
 * nothing in it blocks. At most one isolate owns a socket at a time, and uses it through a *handle*. An
 * isolate that receives the socket in a message gets a new handle, and the sender's handle is dead from then
 * on. */
#pragma once

#include "daemon/isolate/endpoint.h"
#include "daemon/isolate/isolate.h"

enum socket_kind { SOCKET_LISTENER, SOCKET_STREAM, SOCKET_DATAGRAM };

/* The sockets that one isolate owns. The set is made with the first socket, and freed with the isolate. */
struct socket_set {
    struct isolate *isolate;
    _Atomic size_t bytes; /* the memory that the sockets use; the driver writes this and `count` */
    atomic_uint count;

    /* Only the runner uses these. */
    size_t charged;       /* how much of `bytes` is charged to the isolate */
    unsigned counted;     /* how much of `count` is in the actor's keep_alive_ports */
    bool is_winding_down; /* a stop or a reload waits for the isolate's events */

    /* Under the driver's lock. */
    struct list owned, lent; /* `lent` has the sockets that come back if the isolate's reload fails */
    bool is_closed;
};

struct socket_handle {
    struct attachment attachment;
    enum socket_kind kind;
    struct socket *socket;          /* retained; only the driver looks inside */
    struct socket_set *owner;       /* its isolate is retained */
    struct socket_handle *receiver; /* made by `claim`; retained while a message has this handle */
};

enum socket_verb {
    SOCKET_CONNECT,
    SOCKET_ACCEPT,
    SOCKET_READ,      /* `size` bytes, or whatever is available if `size` is 0 */
    SOCKET_READ_LINE, /* a line of at most `size` bytes */
    SOCKET_WRITE,
    SOCKET_RECEIVE,
    SOCKET_SEND,
};

/* The caller sets the first group and zeroes the rest. The struct and its `data` must not move while it
 * waits. */
struct socket_operation {
    enum socket_verb verb;
    struct socket_handle *handle;
    const uint8_t *data;
    size_t size;
    struct endpoint *to; /* where a datagram goes; NULL on a connected socket */

    /* Only the driver uses these, under the socket's lock. */
    struct list link;
    struct request *request;
    size_t progress;
    bool is_waiting, is_woken, is_done;
};

struct socket_outcome {
    struct buffer *bytes; /* the caller provides this, for what is read */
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

/* The owner's runner calls all but the last four. A new handle has a reference for the caller. */
struct socket_driver {
    /* Both check the isolate's grants. For a datagram socket `at` may be NULL, which binds to any port. A
     * socket from `dial` cannot be used until a SOCKET_CONNECT operation has succeeded. */
    int (*bind)(struct isolate *isolate, enum socket_kind kind, struct endpoint *at,
                struct socket_handle **out, struct fault *fault);
    int (*dial)(struct isolate *isolate, enum socket_kind kind, struct endpoint *to,
                struct socket_handle **out, struct fault *fault);
    /* Takes a socket that came in a message. Returns the isolate's own handle, which is only borrowed for as
     * long as the message lasts, or NULL if another isolate has taken the socket. */
    struct socket_handle *(*claim)(struct isolate *isolate, struct socket_handle *sent);

    /* Returns 0, an error, or SOCKET_WAITS. After SOCKET_WAITS the caller must `cancel`, or else `wait` and
     * then `attempt` again. The driver ends the request given to `wait` when another attempt may succeed. */
    int (*attempt)(struct socket_operation *operation, struct socket_outcome *outcome, struct fault *fault);
    void (*wait)(struct socket_operation *operation, struct request *request);
    /* Returns true for a write that had begun. The rest of its data is still sent. */
    bool (*cancel)(struct socket_operation *operation);

    int (*shut_down)(struct socket_handle *handle, struct fault *fault);
    void (*close)(struct socket_handle *handle);
    void (*describe)(struct socket_handle *handle, struct socket_info *info);
    void (*wake_all)(struct socket_set *set);

    /* These need the registry. describe_all returns how many sockets it has described. */
    size_t (*describe_all)(struct socket_set *set, struct socket_info *info, size_t max_count);
    void (*reclaim_lent)(struct socket_set *set); /* after a reload has failed */
    void (*keep_for_successor)(struct socket_set *set,
                               struct isolate *successor); /* after it has succeeded */
    void (*close_all)(struct socket_set *set, enum end_reason reason);
};

static inline const struct socket_driver *socket_driver_of(const struct isolate *isolate) {
    return isolate->actor.broker->socket_driver;
}

/* For the runner, with no lock held: finds or makes the set. NULL if the isolate has ended, or out of
 * memory. */
struct socket_set *socket_set_of(struct isolate *isolate);

/* For the runner: refunds memory that the sockets have freed, and returns how much is still to be charged. */
size_t socket_set_reconcile(struct socket_set *set);

/* For the runner, between events: brings the runner's fields of the set up to date. */
void socket_set_update(struct socket_set *set);
