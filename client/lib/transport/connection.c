#include "client/lib/transport/connection.h"

#include "proto/frame.h"

#include <errno.h>
#include <stdlib.h>

int connection_new(struct daemon_connection **out, const struct sockaddr_un *address, int timeout_ms) {
    struct daemon_connection *connection = malloc(sizeof *connection);
    if (!connection)
        return -ENOMEM;
    *connection = (struct daemon_connection){.references = 1, .lock = PTHREAD_MUTEX_INITIALIZER};
    if (!fork_guard_init(&connection->fork_guard)) {
        free(connection);
        return -ENOMEM;
    }
    int error = transport_open(&connection->transport, address, timeout_ms);
    if (error)
        connection_unref(connection);
    else
        *out = connection;
    return error;
}

void connection_retire(struct daemon_connection *connection) {
    pthread_mutex_lock(&connection->lock);
    connection->closed = true;
    pthread_mutex_unlock(&connection->lock);
    transport_retire(&connection->transport);
}

void connection_close(struct daemon_connection *connection) {
    /* In a child, the lock may be held by a thread that only the parent has. */
    if (!connection_is_inherited(connection))
        connection_retire(connection);
    transport_close(&connection->transport);
    connection_unref(connection);
}

int connection_replace(struct daemon_connection **connection, const struct sockaddr_un *address,
                       int timeout_ms) {
    struct daemon_connection *fresh;
    int error = connection_new(&fresh, address, timeout_ms);
    if (error)
        return error;
    error = transport_adopt_epoll(&fresh->transport, &(*connection)->transport);
    connection_close(error ? fresh : *connection);
    if (!error)
        *connection = fresh;
    return error;
}

bool connection_has_ended(struct daemon_connection *connection) {
    if (connection_is_inherited(connection))
        return true;
    pthread_mutex_lock(&connection->lock);
    bool closed = connection->closed;
    pthread_mutex_unlock(&connection->lock);
    return closed;
}

struct daemon_connection *connection_ref(struct daemon_connection *connection) {
    atomic_fetch_add(&connection->references, 1);
    return connection;
}

void connection_unref(struct daemon_connection *connection) {
    if (atomic_fetch_sub(&connection->references, 1) > 1)
        return;
    buffer_deinit(&connection->failures);
    fork_guard_deinit(&connection->fork_guard);
    free(connection);
}

/* Returns 0 or the transport's error. */
static ssize_t write_failures(struct daemon_connection *connection) {
    if (!connection->failures.size || connection->client_mid_frame)
        return 0;
    struct iovec all = {connection->failures.data, connection->failures.size};
    ssize_t written = transport_write(&connection->transport, &all, 1);
    if (written < 0)
        return written;
    buffer_consume(&connection->failures, (size_t)written);
    return 0;
}

ssize_t connection_write(struct daemon_connection *connection, struct iovec *parts, size_t count) {
    size_t size = 0;
    for (size_t index = 0; index < count; index++)
        size += parts[index].iov_len;

    pthread_mutex_lock(&connection->lock);
    ssize_t written = write_failures(connection);
    if (!connection->client_mid_frame && !connection->failures.size)
        transport_switch_output(&connection->transport);
    if (written == 0 && size && (connection->client_mid_frame || !connection->failures.size)) {
        written = transport_write(&connection->transport, parts, count);
        if (written > 0)
            connection->client_mid_frame = (size_t)written < size;
    }
    if (connection->wake_pending)
        transport_clear_wake(&connection->transport);
    connection->wake_pending = false;
    atomic_store_explicit(&connection->has_unsent_failures, connection->failures.size > 0,
                          memory_order_relaxed);
    pthread_mutex_unlock(&connection->lock);
    return written;
}

static void queue_failure(struct buffer *out, uint64_t call) {
    size_t start = frame_begin(out, FRAME_RESULT, call);
    write_map(out, 1);
    write_text(out, "message");
    write_text(out, "the callee dropped the call without answering it");
    write_nil(out);
    frame_end(out, start, 0);
    if (out->failed) /* the call will time out instead */
        buffer_truncate(out, start);
}

void connection_fail_call(struct daemon_connection *connection, uint64_t call) {
    if (connection_is_inherited(connection))
        return;
    pthread_mutex_lock(&connection->lock);
    if (!connection->closed) {
        queue_failure(&connection->failures, call);
        if (write_failures(connection) < 0) /* the client's next write gets the same error */
            buffer_truncate(&connection->failures, 0);
        if (connection->failures.size && !connection->wake_pending) {
            atomic_store_explicit(&connection->has_unsent_failures, true, memory_order_relaxed);
            connection->wake_pending = true;
            transport_wake(&connection->transport);
        }
    }
    pthread_mutex_unlock(&connection->lock);
}
