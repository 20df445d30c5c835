/* Two pipes of bytes in memory that the daemon shares with one client. docs/protocol.md gives the layout.
 *
 * Each side keeps its own position privately, checks the other's before using it, and copies bytes out
 * before anyone looks at them. So a peer that scribbles on the memory harms only its own connection.
 *
 * Nobody misses a wake-up, because both sides store and then load, in one total order (seq_cst): a sleeper
 * raises its flag and then looks at the other's position; the other moves on and then looks at the flag. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/uio.h>

enum { RING_HEADER_SIZE = 4096, RING_FIELD_ALIGNMENT = 128 /* processors fetch cache lines in pairs */ };

struct ring_side {
    _Alignas(RING_FIELD_ALIGNMENT) _Atomic uint32_t position;     /* bytes moved so far, modulo 2^32 */
    _Alignas(RING_FIELD_ALIGNMENT) _Atomic uint32_t wants_wakeup; /* not 0: it wants the bell rung */
};

/* One end of one pipe. */
struct ring {
    struct ring_side *own, *peer;
    uint8_t *bytes;
    uint32_t size; /* a power of two */
    uint32_t position;
};

struct ring_pair {
    void *memory; /* NULL if there is none */
    struct ring in, out;
};

static inline size_t ring_pair_size(uint32_t ring_size) {
    return RING_HEADER_SIZE + 2 * (size_t)ring_size;
}

/* False with errno set. The descriptor stays the caller's. */
bool ring_pair_map(struct ring_pair *pair, int descriptor, uint32_t ring_size, bool is_daemon);
void ring_pair_unmap(struct ring_pair *pair);

/* Each gives the number of bytes moved, or -1 if the peer's position is impossible, and says whether the
 * peer's bell must be rung. A writer is woken only once half of the ring is free. */
ssize_t ring_read(struct ring *ring, void *bytes, size_t size, bool *wakes_peer);
ssize_t ring_write(struct ring *ring, const struct iovec *parts, size_t count, bool *wakes_peer);

static inline bool ring_has_input(const struct ring *in) {
    return atomic_load(&in->peer->position) != in->position;
}

static inline bool ring_has_room(const struct ring *out) {
    return out->position - atomic_load(&out->peer->position) != out->size;
}

/* Look once more afterwards, and only then sleep. */
static inline void ring_request_wakeup(const struct ring *ring) {
    atomic_store(&ring->own->wants_wakeup, 1);
}

/* Relaxed: at worst, a bell rings for nothing. */
static inline void ring_cancel_wakeup(const struct ring *ring) {
    if (atomic_load_explicit(&ring->own->wants_wakeup, memory_order_relaxed))
        atomic_store_explicit(&ring->own->wants_wakeup, 0, memory_order_relaxed);
}
