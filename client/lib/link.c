#include "client/lib/link.h"

#include "proto/frame.h"

#include <errno.h>
#include <stdlib.h>

int link_new(struct link **out, const struct sockaddr_un *address, int timeout_ms) {
    struct link *link = malloc(sizeof *link);
    if (!link)
        return -ENOMEM;
    *link = (struct link){.references = 1, .lock = PTHREAD_MUTEX_INITIALIZER};
    if (!fork_guard_init(&link->fork_guard)) {
        free(link);
        return -ENOMEM;
    }
    int error = transport_open(&link->transport, address, timeout_ms);
    if (error)
        link_unref(link);
    else
        *out = link;
    return error;
}

void link_retire(struct link *link) {
    pthread_mutex_lock(&link->lock);
    link->closed = true;
    pthread_mutex_unlock(&link->lock);
    transport_retire(&link->transport);
}

void link_close(struct link *link) {
    /* In a child, the lock may be held by a thread that only the parent has. */
    if (!link_is_inherited(link))
        link_retire(link);
    transport_close(&link->transport);
    link_unref(link);
}

int link_replace(struct link **link, const struct sockaddr_un *address, int timeout_ms) {
    struct link *fresh;
    int error = link_new(&fresh, address, timeout_ms);
    if (error)
        return error;
    error = transport_take_descriptor(&fresh->transport, &(*link)->transport);
    link_close(error ? fresh : *link);
    if (!error)
        *link = fresh;
    return error;
}

bool link_has_ended(struct link *link) {
    if (link_is_inherited(link))
        return true;
    pthread_mutex_lock(&link->lock);
    bool closed = link->closed;
    pthread_mutex_unlock(&link->lock);
    return closed;
}

struct link *link_ref(struct link *link) {
    atomic_fetch_add(&link->references, 1);
    return link;
}

void link_unref(struct link *link) {
    if (atomic_fetch_sub(&link->references, 1) > 1)
        return;
    buffer_deinit(&link->failures);
    fork_guard_deinit(&link->fork_guard);
    free(link);
}

/* Returns 0 or the transport's error. */
static ssize_t write_failures(struct link *link) {
    if (!link->failures.size || link->client_mid_frame)
        return 0;
    struct iovec all = {link->failures.data, link->failures.size};
    ssize_t written = transport_write(&link->transport, &all, 1);
    if (written < 0)
        return written;
    buffer_consume(&link->failures, (size_t)written);
    return 0;
}

ssize_t link_write(struct link *link, struct iovec *parts, size_t count) {
    size_t size = 0;
    for (size_t index = 0; index < count; index++)
        size += parts[index].iov_len;

    pthread_mutex_lock(&link->lock);
    ssize_t written = write_failures(link);
    if (!link->client_mid_frame && !link->failures.size)
        transport_switch_output(&link->transport);
    if (written == 0 && size && (link->client_mid_frame || !link->failures.size)) {
        written = transport_write(&link->transport, parts, count);
        if (written > 0)
            link->client_mid_frame = (size_t)written < size;
    }
    if (link->woken)
        transport_clear_wake(&link->transport);
    link->woken = false;
    atomic_store_explicit(&link->needs_client, link->failures.size > 0, memory_order_relaxed);
    pthread_mutex_unlock(&link->lock);
    return written;
}

static void queue_failure(struct buffer *out, uint64_t call) {
    size_t start = frame_begin(out, FRAME_RESULT, call);
    write_map(out, 1);
    write_text(out, "message");
    write_text(out, "the callee dropped the call without answering it");
    write_nil(out);
    frame_end(out, start, 0);
    if (out->failed) /* the caller is left to its timeout */
        buffer_truncate(out, start);
}

void link_fail_call(struct link *link, uint64_t call) {
    if (link_is_inherited(link))
        return;
    pthread_mutex_lock(&link->lock);
    if (!link->closed) {
        queue_failure(&link->failures, call);
        if (write_failures(link) < 0) /* the client will meet the same error */
            buffer_truncate(&link->failures, 0);
        if (link->failures.size && !link->woken) {
            atomic_store_explicit(&link->needs_client, true, memory_order_relaxed);
            link->woken = true;
            transport_wake(&link->transport);
        }
    }
    pthread_mutex_unlock(&link->lock);
}
