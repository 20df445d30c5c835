/* A reference-counted connection to the daemon, shared by the client and its unanswered incoming calls.
 *
 * Freeing an unanswered call must fail that call promptly, even from another thread, while the client sleeps,
 * or after the client is freed. So the freeing thread writes the error reply itself, under `lock`. If the
 * transport is full, or the client is in the middle of a frame, the reply is queued in `failures`, and the
 * client is woken to send it. */
#pragma once

#include "client/lib/transport/fork_guard.h"
#include "client/lib/transport/transport.h"
#include "proto/buffer.h"

#include <pthread.h>

struct daemon_connection {
    struct transport transport; /* only the client reads and waits */
    struct fork_guard fork_guard;
    atomic_size_t references;
    atomic_bool has_unsent_failures; /* only a hint: the wake-up and the lock do the ordering */

    pthread_mutex_t lock; /* guards writes to the transport, and the fields below */
    struct buffer failures;
    bool client_mid_frame, wake_pending, closed;
};

/* Connects. Returns 0 or a negative errno. */
int connection_new(struct daemon_connection **out, const struct sockaddr_un *address, int timeout_ms);

/* Disconnects, unless this is a forked child, and drops the client's reference. */
void connection_close(struct daemon_connection *connection);

/* Disconnects, but keeps this object and its epoll descriptor for connection_replace. */
void connection_retire(struct daemon_connection *connection);

/* Replaces a retired connection. Returns 0, or a negative errno and leaves `*connection` as it was. */
int connection_replace(struct daemon_connection **connection, const struct sockaddr_un *address,
                       int timeout_ms);

/* Returns true if the connection is retired or closed. Any thread may call this. */
bool connection_has_ended(struct daemon_connection *connection);

struct daemon_connection *connection_ref(struct daemon_connection *connection);
void connection_unref(struct daemon_connection *connection);

/* Writes the queued failures and then `parts`, which may be empty and must end at the end of a frame. Returns
 * how many bytes of `parts` were written, or a negative errno. Only the client calls this. */
ssize_t connection_write(struct daemon_connection *connection, struct iovec *parts, size_t count);

/* Sends an error reply to an incoming call that was freed unanswered. Any thread may call this. */
void connection_fail_call(struct daemon_connection *connection, uint64_t call);

static inline bool connection_is_inherited(const struct daemon_connection *connection) {
    return fork_guard_is_inherited(&connection->fork_guard);
}

static inline bool connection_has_unsent_failures(const struct daemon_connection *connection) {
    return atomic_load_explicit(&connection->has_unsent_failures, memory_order_relaxed);
}
