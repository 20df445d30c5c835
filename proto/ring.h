/* Two single-producer, single-consumer byte rings in memory that the daemon shares with one client.
 * docs/protocol.md gives the layout.
 *
 * Each side keeps a private copy of its position, validates the peer's position before using it, and copies
 * bytes out before they are parsed. So a peer that corrupts the memory harms only its own connection.
 *
 * No wake-up is lost, because both sides store and then load, with seq_cst. A sleeper sets `wants_wakeup` and
 * then loads the peer's position. The peer stores its position and then loads `wants_wakeup`. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/uio.h>

enum { RING_HEADER_SIZE = 4096, RING_FIELD_ALIGNMENT = 128 /* processors fetch cache lines in pairs */ };

struct ring_side {
    _Alignas(RING_FIELD_ALIGNMENT) _Atomic uint32_t position;     /* bytes moved so far, modulo 2^32 */
    _Alignas(RING_FIELD_ALIGNMENT) _Atomic uint32_t wants_wakeup; /* not 0 if this side may be asleep */
};

/* One side's view of one ring. */
struct ring {
    struct ring_side *own, *peer;
    uint8_t *bytes;
    uint32_t size; /* a power of two */
    uint32_t position;
};

struct ring_pair {
    void *memory; /* NULL if not mapped */
    struct ring in, out;
};

static inline size_t ring_pair_size(uint32_t ring_size) {
    return RING_HEADER_SIZE + 2 * (size_t)ring_size;
}

/* Returns false with errno set on failure. The caller still owns `descriptor`. */
bool ring_pair_map(struct ring_pair *pair, int descriptor, uint32_t ring_size, bool is_daemon);
void ring_pair_unmap(struct ring_pair *pair);

/* These return the number of bytes moved, or -1 if the peer's position is invalid. `*wakes_peer` tells the
 * caller to send the peer a wake-up byte. A writer is woken only once half of the ring is free. */
ssize_t ring_read(struct ring *ring, void *bytes, size_t size, bool *wakes_peer);
ssize_t ring_write(struct ring *ring, const struct iovec *parts, size_t count, bool *wakes_peer);

static inline bool ring_has_input(const struct ring *in) {
    return atomic_load(&in->peer->position) != in->position;
}

static inline uint32_t ring_input_size(const struct ring *in) {
    return atomic_load(&in->peer->position) - in->position;
}

static inline bool ring_has_room(const struct ring *out) {
    return out->position - atomic_load(&out->peer->position) != out->size;
}

/* The caller must check the ring again after this, and only then sleep. */
static inline void ring_request_wakeup(const struct ring *ring) {
    atomic_store(&ring->own->wants_wakeup, 1);
}

/* Relaxed order is enough: at worst, the peer sends a needless wake-up. */
static inline void ring_cancel_wakeup(const struct ring *ring) {
    if (atomic_load_explicit(&ring->own->wants_wakeup, memory_order_relaxed))
        atomic_store_explicit(&ring->own->wants_wakeup, 0, memory_order_relaxed);
}
