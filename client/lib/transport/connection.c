#include "client/lib/transport/connection.h"

#include <errno.h>
#include <stdlib.h>

int connection_new(struct daemon_connection **out, const struct sockaddr_un *address, int timeout_ms) {
    struct daemon_connection *connection = malloc(sizeof *connection);
    if (!connection)
        return -ENOMEM;
    *connection = (struct daemon_connection){.references = 1, .lock = PTHREAD_MUTEX_INITIALIZER};
    if (!reports_init(&connection->reports) || !fork_guard_init(&connection->fork_guard)) {
        reports_deinit(&connection->reports);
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

void connection_free(struct daemon_connection *connection) {
    open_calls_deinit(&connection->calls);
    reports_deinit(&connection->reports);
    fork_guard_deinit(&connection->fork_guard);
    free(connection);
}

/* If a report is lost for want of memory, a pool could wait for it for ever. Once the connection has ended,
 * the daemon makes a dead letter of the delivery instead, and the program learns that something is wrong. */
static void end_unless_queued(struct daemon_connection *connection, bool is_queued) {
    if (!is_queued)
        transport_shutdown(&connection->transport);
}

/* With the lock held: connection_write, in one write. Reports never go into the middle of a frame. */
static ssize_t write_reports_and(struct daemon_connection *connection, const struct iovec *parts,
                                 size_t count) {
    struct report_queue *reports = &connection->reports;
    if (reports->first != reports->end)
        end_unless_queued(connection, reports_close_range(reports));
    size_t ahead = connection->client_mid_frame ? 0 : reports->frames.size, size = 0;
    struct iovec all[1 + CONNECTION_MAX_PARTS];
    all[0] = (struct iovec){reports->frames.data, ahead};
    for (size_t index = 0; index < count; index++) {
        all[1 + index] = parts[index];
        size += parts[index].iov_len;
    }
    if (!ahead && !size)
        return 0;
    ssize_t written = transport_write(&connection->transport, all + !ahead, count + (ahead > 0));
    if (written > 0 && ahead) {
        size_t of_reports = (size_t)written < ahead ? (size_t)written : ahead;
        buffer_consume(&reports->frames, of_reports);
        written -= (ssize_t)of_reports;
    }
    if (written > 0)
        connection->client_mid_frame = (size_t)written < size;
    return written;
}

ssize_t connection_write(struct daemon_connection *connection, const struct iovec *parts, size_t count) {
    pthread_mutex_lock(&connection->lock);
    ssize_t written = write_reports_and(connection, parts, count);
    bool has_unsent = connection->reports.frames.size;
    if (!connection->client_mid_frame && !has_unsent)
        transport_switch_output(&connection->transport);
    if (connection->wake_pending)
        transport_clear_wake(&connection->transport);
    connection->wake_pending = false;
    atomic_store_explicit(&connection->has_unsent_reports, has_unsent, memory_order_relaxed);
    pthread_mutex_unlock(&connection->lock);
    return written;
}

ssize_t connection_write_descriptors(struct daemon_connection *connection, struct iovec part,
                                     const struct batch *batch, enum batch_outcome *outcome) {
    *outcome = BATCH_WAITS;
    ssize_t written = connection_write(connection, NULL, 0);
    pthread_mutex_lock(&connection->lock);
    if (written == 0 && !connection->reports.frames.size) /* a report may be partly written */
        written = transport_write_batch(&connection->transport, &part, 1, batch, outcome);
    if (written > 0)
        connection->client_mid_frame = (size_t)written < part.iov_len;
    pthread_mutex_unlock(&connection->lock);
    return written;
}

/* With the lock held: writes the reports, and leaves to the client what cannot be written now. */
static void write_reports(struct daemon_connection *connection) {
    struct buffer *frames = &connection->reports.frames;
    if (write_reports_and(connection, NULL, 0) < 0) /* the client's next write gets the same error */
        buffer_truncate(frames, 0);
    if (frames->size && !connection->wake_pending) {
        atomic_store_explicit(&connection->has_unsent_reports, true, memory_order_relaxed);
        connection->wake_pending = true;
        transport_wake(&connection->transport);
    }
}

void connection_write_batch(struct daemon_connection *connection) {
    pthread_mutex_lock(&connection->lock);
    atomic_store_explicit(&connection->batching_thread, 0, memory_order_relaxed);
    if (!connection->closed)
        write_reports(connection);
    pthread_mutex_unlock(&connection->lock);
}

static bool may_batch(const struct daemon_connection *connection) {
    uintptr_t self = (uintptr_t)pthread_self();
    return atomic_load_explicit(&connection->batching_thread, memory_order_relaxed) == self;
}

void connection_report_finished(struct daemon_connection *connection, uint64_t number, bool is_urgent) {
    if (connection_is_inherited(connection))
        return;
    pthread_mutex_lock(&connection->lock);
    if (!connection->closed) {
        end_unless_queued(connection, reports_add_finished(&connection->reports, number));
        if (is_urgent || !may_batch(connection) || !reports_are_dense(&connection->reports))
            write_reports(connection);
    }
    pthread_mutex_unlock(&connection->lock);
}

void connection_report_failed(struct daemon_connection *connection, uint64_t number, const char *text) {
    if (connection_is_inherited(connection))
        return;
    pthread_mutex_lock(&connection->lock);
    if (!connection->closed) {
        end_unless_queued(connection, reports_add_failed(&connection->reports, number, text));
        write_reports(connection);
    }
    pthread_mutex_unlock(&connection->lock);
}

bool connection_batch_reply(struct daemon_connection *connection, uint64_t number, const void *value,
                            size_t size) {
    if (!may_batch(connection))
        return false;
    struct report_queue *reports = &connection->reports;
    pthread_mutex_lock(&connection->lock);
    bool is_batched = reports_are_dense(reports) && reports->frames.size + size <= REPLY_BATCH_SIZE &&
                      reports_add_reply(reports, number, value, size);
    pthread_mutex_unlock(&connection->lock);
    return is_batched;
}
