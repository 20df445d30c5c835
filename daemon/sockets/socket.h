/* An isolate's socket. Its owner's runner makes the system calls, none of which blocks. The loop wakes the
 * operations that wait, sends the rest of long writes, and sees closed sockets out. */
#pragma once

#include "daemon/isolate/socket.h"
#include "daemon/sockets/address.h"

#include <sys/stat.h>

struct sockets {
    struct socket_driver driver;
    struct broker *broker;
    int epoll;
    atomic_uint descriptor_count;
    struct log_limiter accept_log;

    struct lock table_lock;
    struct table by_descriptor;

    struct lock lock;
    struct list lingering; /* closed, and still sending or being sent to */
    struct list orphans;   /* bound sockets that a reload's successor has not asked for yet */
    struct timer sweep;
    bool is_stopped;
};

/* Where a listener or a datagram socket is, so that a successor can find it. */
struct binding {
    struct endpoint_text wanted;
    struct stat file; /* of a Unix socket */
    uint64_t heir;    /* of an orphan: an isolate's id */
    size_t next_sender;
    uint64_t senders[]; /* of a datagram socket: hashes of the latest, who may be answered without a grant */
};
enum { REMEMBERED_SENDERS = 256 };

struct socket {
    struct sockets *sockets;
    enum socket_kind kind;
    atomic_uint references;
    struct table_entry entry;

    /* Changed under the driver's lock and the socket's. */
    struct socket_handle *handle; /* the latest, retained; NULL once it is closed */
    struct socket_set *owner;     /* NULL in a message, as an orphan, and once closed */
    struct socket_handle *lender; /* retained: the handle that comes back to life if a reload fails */
    struct list link, loan_link;
    bool is_lingering;
    uint64_t closed_at;

    struct lock lock;
    int descriptor; /* or -1 */
    struct socket_address address, remote;
    struct binding *binding;
    struct dial *dial; /* until it is connected */
    struct list waiters, writers;
    struct buffer input, output; /* the output goes ahead of the writers */
    size_t input_start, output_start;
    size_t weight; /* as charged to its owner, or without one to the daemon */
    int read_error, write_error;
    bool input_has_ended, wants_shutdown, is_shut_down;
};

static inline struct sockets *sockets_of(struct broker *broker) {
    return container_of(broker->socket_driver, struct sockets, driver);
}

/* socket_holding.c: who holds a socket. */

/* With one reference, which closing drops. NULL if out of memory. */
struct socket *socket_new(struct sockets *sockets, enum socket_kind kind);
void socket_release(struct socket *socket);

/* With no lock held: gives a new socket to the isolate, or closes it. */
int socket_give(struct socket *socket, struct isolate *isolate, struct socket_handle **out,
                struct fault *fault);

/* With no lock held: the socket that the isolate's predecessor had bound there, or NULL. */
struct socket_handle *socket_inherit(struct isolate *isolate, enum socket_kind kind,
                                     const struct endpoint *at);

/* With its lock held. */
static inline bool socket_is_held_by(const struct socket_handle *handle) {
    return handle->socket->handle == handle && handle->socket->owner;
}
void socket_weigh(struct socket *socket);

/* With the driver's lock held, and not the socket's, which may be freed. */
void socket_dismiss(struct socket *socket, bool is_abrupt);

struct socket_handle *socket_claim(struct isolate *isolate, struct socket_handle *sent);
void socket_close(struct socket_handle *handle);
void socket_wake_all(struct socket_set *set);
size_t socket_survey(struct socket_set *set, struct socket_info *info, size_t most);
void socket_take_back(struct socket_set *set);
void socket_bequeath(struct socket_set *set, struct isolate *successor);
void socket_close_all(struct socket_set *set, enum end_reason reason);

/* socket_address.c */

void socket_learn_address(struct socket *socket);

/* `right` is "listen" or "connect". May narrow the endpoint, as endpoint_fit_to_grants does. */
int socket_check_grant(struct isolate *isolate, const char *right, struct endpoint *endpoint,
                       struct fault *fault);

/* socket_bind.c and socket_dial.c. Those that take an operation need the socket's lock. */

int socket_bind(struct isolate *isolate, enum socket_kind kind, struct endpoint *at,
                struct socket_handle **out, struct fault *fault);
void socket_remove_file(const struct socket *socket);
int socket_accept(struct socket *listener, struct socket **accepted, struct socket_outcome *outcome);
int socket_dial(struct isolate *isolate, enum socket_kind kind, struct endpoint *to,
                struct socket_handle **out, struct fault *fault);
int socket_connect(struct socket *socket, struct socket_outcome *outcome, struct fault *fault);
size_t dial_size(void);

/* socket_stream.c and socket_datagram.c, with the socket's lock held. */

int socket_read(struct socket *socket, struct socket_operation *operation, struct socket_outcome *outcome,
                struct fault *fault);
int socket_write(struct socket *socket, struct socket_operation *operation, struct fault *fault);
void socket_flush(struct socket *socket);
void socket_keep_rest(struct socket *socket, struct socket_operation *writer);
int socket_receive(struct socket *socket, struct socket_outcome *outcome, struct fault *fault);
int socket_send(struct socket *socket, struct socket_operation *operation, struct fault *fault);

/* socket_operation.c. The first four need the socket's lock. */

void socket_line_up(struct list *line, struct socket_operation *operation);
void socket_rouse(struct socket_operation *operation);
void socket_let_go(struct socket_operation *operation); /* takes it out of line, and rouses it */
void socket_wake(struct socket *socket, bool readers_too);
int socket_attempt(struct socket_operation *operation, struct socket_outcome *outcome, struct fault *fault);
void socket_wait(struct socket_operation *operation, struct request *request);
bool socket_cancel(struct socket_operation *operation);
int socket_shut_down(struct socket_handle *handle, struct fault *fault);
void socket_describe(struct socket_handle *handle, struct socket_info *info);

/* sockets.c: descriptors. Each of the first three fails as a system call does. */

/* Fails with EMFILE while there are only those left that are kept for the daemon's clients. */
int sockets_check_room(struct sockets *sockets);
int socket_open_descriptor(struct socket *self, int family);
int socket_watch(struct socket *socket, int descriptor); /* takes it, even if that fails */
void socket_close_descriptor(struct socket *socket);

/* socket_linger.c, with the driver's lock held and not the socket's. Either may free the socket. */

void socket_linger(struct socket *socket, bool is_abrupt);
void socket_see_out(struct socket *socket, bool is_last_chance);

void sockets_sweep_soon(struct sockets *sockets);
void sockets_sweep(struct timer *timer, uint64_t now);
