/* The shared-memory mode of a transport. Each direction switches to its ring separately, and the socket then
 * carries only wake-up bytes and the hang-up. Writers hold the connection's lock; only the client reads. */
#pragma once

#include "client/lib/transport/batch.h"
#include "proto/ring.h"
#include "proto/spin_budget.h"

struct shm_transport {
    struct ring_pair pair;
    bool reading, writing;
    bool has_ended; /* the daemon has hung up, so the ring gets no more input */
    uint8_t lingers_to_skip;
    bool last_wait_was_short;
    uint64_t last_hangup_check; /* in nanoseconds; used by the writer */
    struct spin_budget spin_budget;
};

/* These return what transport_write and transport_read do. With `stays_armed`, the daemon sends a wake-up for
 * any input that follows the read. */
ssize_t shm_write(struct shm_transport *shm, int socket, const struct iovec *parts, size_t count);
ssize_t shm_read(struct shm_transport *shm, int socket, struct batch_queue *batches, void *bytes, size_t size,
                 bool stays_armed);

/* Spins briefly, if the budget allows. Returns true if there is input, or space that the caller wants. */
bool shm_spin(struct shm_transport *shm, bool wants_writable, uint64_t began);

/* Requests a wake-up from the daemon. Returns true if there is input or wanted space already. */
bool shm_arm(struct shm_transport *shm, bool wants_writable);

/* Discards the wake-up bytes in the socket. Returns true if it found any, or the hang-up. */
bool shm_drain_wakeups(struct shm_transport *shm, int socket, struct batch_queue *batches);
