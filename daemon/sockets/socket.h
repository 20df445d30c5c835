/* The inside of the socket driver, which the files of this folder share. The owner's runner makes the system
 * calls on a socket, and none of them blocks. The event loop wakes the operations that wait, sends the rest
 * of long writes, and finishes the closing of sockets. */
#pragma once

#include "daemon/isolate/socket.h"
#include "daemon/sockets/address.h"
#include "daemon/sockets/resolver.h"

struct driver {
    struct socket_driver ops;
    struct broker *broker;
    int epoll;
    atomic_uint descriptor_count;
    struct log_limiter accept_log;

    struct lock table_lock;
    struct table by_descriptor;

    struct lock lock;      /* guards the fields below, and which isolate owns each socket */
    struct list lingering; /* closed sockets that still send or receive; see linger.c */
    struct list orphans; /* bound sockets of a reloaded isolate, which its successor has not asked for yet */
    struct timer sweep;  /* ends the sockets on those two lists when their time is up */
    bool is_stopped;
};

enum { REMEMBERED_SENDERS = 256 };

/* What only a listener or a bound datagram socket needs. */
struct binding {
    struct endpoint_text requested; /* the address as the isolate gave it, perhaps with port 0 */
    struct stat file;               /* of a Unix socket */
    uint64_t successor_id;          /* for an orphan: the isolate that it is kept for */
    size_t next_sender;
    uint64_t senders[]; /* for UDP: hashes of the latest senders, which may be answered without a grant */
};

struct connect_state {
    struct endpoint to;
    struct dns_result found;
    unsigned next; /* the index of the address in `found` to try next */
    bool is_resolving;
};

struct socket {
    struct driver *driver;
    enum socket_kind kind;
    bool is_server; /* it is bound to an address that its isolate chose */
    atomic_uint references;
    struct table_entry entry;

    /* Written under both the driver's lock and the socket's, so either lock is enough to read them. */
    struct socket_handle *handle;          /* the latest handle, retained; NULL once the socket is closed */
    struct socket_set *owner;              /* NULL while in a message, for an orphan, and once closed */
    struct socket_handle *rollback_handle; /* while it is lent: the old isolate's handle, retained */
    struct list link, lent_link;
    bool is_lingering;
    uint64_t closed_at;

    struct lock lock;
    int descriptor; /* or -1 */
    struct socket_address address, remote;
    struct binding *binding;
    struct connect_state *dial;   /* NULL unless it is connecting */
    struct list waiters, writers; /* operations that wait; writes are on their own list, in order */
    struct buffer input, output;  /* `output` is sent before the data of `writers` */
    size_t input_start, output_start;
    size_t charged; /* to the owner, or to the daemon's account while there is no owner */
    int read_error, write_error;
    bool input_has_ended, wants_shutdown, is_shut_down;
};

static inline struct driver *driver_of(struct broker *broker) {
    return container_of(broker->socket_driver, struct driver, ops);
}

static inline bool handle_is_live(const struct socket_handle *handle) {
    return handle->socket->handle == handle && handle->socket->owner;
}

/* The operations of struct socket_driver, which describes them. */
int socket_bind(struct isolate *isolate, enum socket_kind kind, struct endpoint *at,
                struct socket_handle **out, struct fault *fault);
int socket_dial(struct isolate *isolate, enum socket_kind kind, struct endpoint *to,
                struct socket_handle **out, struct fault *fault);
struct socket_handle *socket_claim(struct isolate *isolate, struct socket_handle *sent);
int socket_attempt(struct socket_operation *operation, struct socket_outcome *outcome, struct fault *fault);
void socket_wait(struct socket_operation *operation, struct request *request);
bool socket_cancel(struct socket_operation *operation);
int socket_shut_down(struct socket_handle *handle, struct fault *fault);
void socket_close(struct socket_handle *handle);
void socket_describe(struct socket_handle *handle, struct socket_info *info);
void socket_wake_all(struct socket_set *set);
size_t socket_describe_all(struct socket_set *set, struct socket_info *info, size_t max_count);
void socket_reclaim_lent(struct socket_set *set);
void socket_keep_for_successor(struct socket_set *set, struct isolate *successor);
void socket_close_all(struct socket_set *set, enum end_reason reason);

/* ownership.c. socket_new returns NULL if out of memory, or a socket with a reference that closing drops. */
struct socket *socket_new(struct driver *driver, enum socket_kind kind);
void socket_release(struct socket *socket);
void socket_update_charge(struct socket *socket);

/* With no lock held: makes the isolate the owner of a new socket. If that fails, the socket is closed. */
int socket_give(struct socket *socket, struct isolate *isolate, struct socket_handle **out,
                struct fault *fault);

/* With no lock held: takes over the socket that was bound to `at` before a reload. NULL if there is none. */
struct socket_handle *socket_inherit(struct isolate *isolate, enum socket_kind kind,
                                     const struct endpoint *at);

/* With only the driver's lock held: closes the socket, and may free it. `is_abrupt` drops unfinished writes.
 * A lent socket stays open without an owner until the reload ends. */
void socket_close_locked(struct socket *socket, bool is_abrupt);

/* With the socket's lock held: each tries one kind of operation, and returns 0, an error or SOCKET_WAITS. */
int socket_accept(struct socket *listener, struct socket **accepted, struct socket_outcome *outcome);
int socket_connect(struct socket *socket, struct socket_outcome *outcome, struct fault *fault);
int socket_read(struct socket *socket, struct socket_operation *operation, struct socket_outcome *outcome,
                struct fault *fault);
int socket_write(struct socket *socket, struct socket_operation *operation, struct fault *fault);
int socket_receive(struct socket *socket, struct socket_outcome *outcome, struct fault *fault);
int socket_send(struct socket *socket, struct socket_operation *operation, struct fault *fault);

/* bind.c: removes a Unix listener's file, unless another file has replaced it. */
void socket_remove_file(const struct socket *socket);

/* stream.c: sends as much as the kernel takes, and then does a shutdown that was waiting for the writes. */
void socket_flush(struct socket *socket);

/* stream.c: copies the unsent data of a write into `output`, and ends the write. */
void socket_buffer_rest(struct socket *socket, struct socket_operation *writer);

/* operation.c, with the socket's lock held. Unless `readers_too`, only connects and sends are woken. */
void operation_enqueue(struct list *queue, struct socket_operation *operation);
void operation_wake(struct socket_operation *operation);
void operation_dequeue_and_wake(struct socket_operation *operation);
void socket_wake_waiters(struct socket *socket, bool readers_too);

/* driver.c. These return 0, or -1 with errno set. The first gives EMFILE if the only descriptors left are
 * those that are reserved for the daemon's clients. socket_watch owns `descriptor` even if it fails. */
int driver_check_descriptor_limit(struct driver *driver);
int socket_open_descriptor(struct socket *self, int family);
int socket_watch(struct socket *socket, int descriptor);
void socket_close_descriptor(struct socket *socket);

/* linger.c. The first two need the driver's lock and not the socket's, and may free the socket. */
void socket_linger(struct socket *socket, bool is_abrupt);
void socket_continue_linger(struct socket *socket, bool is_abrupt, bool must_finish);
void driver_arm_sweep(struct driver *driver);
void driver_on_sweep(struct timer *timer, uint64_t now);
