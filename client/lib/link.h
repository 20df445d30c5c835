/* The part of a connection that a client shares with the calls that it has not answered.
 *
 * Freeing such a call must fail it promptly, though that may happen on another thread, while the client
 * sleeps, or after it is gone. So whoever frees the call writes the failure, under the lock that every write
 * takes. If the transport has no room, or the client is in the middle of a frame, the failure is left here
 * and the client is woken to send it. */
#pragma once

#include "client/lib/fork_guard.h"
#include "client/lib/transport.h"
#include "proto/buffer.h"

#include <pthread.h>
#include <stdatomic.h>

struct link {
    struct transport transport; /* only the client reads and waits */
    struct fork_guard fork_guard;
    atomic_size_t references;
    atomic_bool needs_client; /* failures were left; a hint, since the wake and the lock do the ordering */

    pthread_mutex_t lock; /* guards writing, and what follows */
    struct buffer failures;
    bool client_mid_frame, woken, closed;
};

/* Connects. Returns 0 or a negative errno. */
int link_new(struct link **out, const struct sockaddr_un *address, int timeout_ms);

/* Ends the connection, unless this is a forked child, and drops the client's reference. */
void link_close(struct link *link);

/* Ends the connection, but keeps the link and the program's descriptor until link_replace. */
void link_retire(struct link *link);

/* Connects anew, in place of a link that is retired. After an error, a negative errno, that one stays. */
int link_replace(struct link **link, const struct sockaddr_un *address, int timeout_ms);

/* From any thread: whether it is retired or closed. */
bool link_has_ended(struct link *link);

struct link *link_ref(struct link *link);
void link_unref(struct link *link);

/* As transport_write, for the client. `parts` end where a frame ends, and may be empty. */
ssize_t link_write(struct link *link, struct iovec *parts, size_t count);

/* From any thread. */
void link_fail_call(struct link *link, uint64_t call);

static inline bool link_is_inherited(const struct link *link) {
    return fork_guard_is_inherited(&link->fork_guard);
}

static inline bool link_needs_client(const struct link *link) {
    return atomic_load_explicit(&link->needs_client, memory_order_relaxed);
}
