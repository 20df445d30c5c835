/* A reference-counted connection to the daemon, shared by the client and its unfinished deliveries.
 *
 * The daemon must soon learn that a delivery is finished or has failed, even if another thread says so, or
 * the client sleeps. So the thread that says so writes the report itself, under `lock`. If the transport is
 * full, or the client is in the middle of a frame, the report stays queued, and the client is woken to send
 * it.
 *
 * A write for each post would slow a fast stream. So the client allows batching while it has more messages
 * for the program, which will therefore soon be back. It ends batching before it sleeps or says that the
 * program may. A batch also goes out with the client's next write, and at the first report of each period.
 * Only the thread that receives may batch, since no other can know whether that thread sleeps. */
#pragma once

#include "client/lib/transport/fork_guard.h"
#include "client/lib/transport/open_calls.h"
#include "client/lib/transport/reports.h"
#include "client/lib/transport/transport.h"

#include <pthread.h>

struct daemon_connection {
    struct transport transport; /* only the client reads and waits */
    struct open_calls calls;
    struct fork_guard fork_guard;
    atomic_size_t references;
    atomic_bool has_unsent_reports; /* only a hint: the wake-up and the lock do the ordering */
    /* The thread that may batch its reports, or 0. Only the client sets it, and it clears it under the lock.
     */
    atomic_uintptr_t batching_thread;

    pthread_mutex_t lock; /* guards writes to the transport, and the fields below */
    struct report_queue reports;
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

static inline struct daemon_connection *connection_ref(struct daemon_connection *connection) {
    atomic_fetch_add(&connection->references, 1);
    return connection;
}

/* Only connection_unref calls this. */
void connection_free(struct daemon_connection *connection);

static inline void connection_unref(struct daemon_connection *connection) {
    if (atomic_fetch_sub(&connection->references, 1) == 1)
        connection_free(connection);
}

enum { CONNECTION_MAX_PARTS = 3 };

/* Writes the queued reports and then `parts`, which may be empty and must end at the end of a frame. Returns
 * how many bytes of `parts` were written, or a negative errno. Only the client calls this. */
ssize_t connection_write(struct daemon_connection *connection, const struct iovec *parts, size_t count);

/* Does the same for one part, which begins with a Descriptors frame, and passes that frame's batch. */
ssize_t connection_write_descriptors(struct daemon_connection *connection, struct iovec part,
                                     const struct batch *batch, enum batch_outcome *outcome);

/* These report the end of a delivery. Any thread may call them. An urgent report is never batched. */
void connection_report_finished(struct daemon_connection *connection, uint64_t number, bool is_urgent);
void connection_report_failed(struct daemon_connection *connection, uint64_t number, const char *text);

/* Adds the reply to a call to the batch. Returns false if the caller must write it instead. */
bool connection_batch_reply(struct daemon_connection *connection, uint64_t number, const void *value,
                            size_t size);

/* Ends batching, and writes the batch. Only the client calls this. */
void connection_write_batch(struct daemon_connection *connection);

/* Lets this thread batch, unless another may already, or ends batching. Only the client calls this. */
static inline void connection_set_batching(struct daemon_connection *connection, bool may_batch) {
    bool is_batching = atomic_load_explicit(&connection->batching_thread, memory_order_relaxed);
    if (may_batch && !is_batching)
        atomic_store_explicit(&connection->batching_thread, (uintptr_t)pthread_self(), memory_order_relaxed);
    else if (!may_batch && is_batching)
        connection_write_batch(connection);
}

static inline bool connection_is_inherited(const struct daemon_connection *connection) {
    return fork_guard_is_inherited(&connection->fork_guard);
}

static inline bool connection_has_unsent_reports(const struct daemon_connection *connection) {
    return atomic_load_explicit(&connection->has_unsent_reports, memory_order_relaxed);
}
