#include "proto/ring.h"

#include <stddef.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>

struct ring_header {
    struct ring_direction {
        struct ring_side writer, reader;
    } to_daemon, to_client;
};

/* The two sides may be built for different word sizes, so the layout must not depend on that. */
_Static_assert(offsetof(struct ring_side, wants_wakeup) == 128 && sizeof(struct ring_side) == 256 &&
                   sizeof(struct ring_header) == 1024,
               "the shared memory has the layout that docs/protocol.md gives");
_Static_assert(ATOMIC_INT_LOCK_FREE == 2, "atomics work between processes only if they need no lock");

bool ring_pair_map(struct ring_pair *pair, int descriptor, uint32_t ring_size, bool is_daemon) {
    size_t size = ring_pair_size(ring_size);
    void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
    if (memory == MAP_FAILED)
        return false;
    struct ring_header *header = memory;
    uint8_t *to_daemon = (uint8_t *)memory + RING_HEADER_SIZE, *to_client = to_daemon + ring_size;
    pair->memory = memory;
    struct ring_direction *in = is_daemon ? &header->to_daemon : &header->to_client;
    struct ring_direction *out = is_daemon ? &header->to_client : &header->to_daemon;
    pair->in = (struct ring){&in->reader, &in->writer, is_daemon ? to_daemon : to_client, ring_size, 0};
    pair->out = (struct ring){&out->writer, &out->reader, is_daemon ? to_client : to_daemon, ring_size, 0};
    return true;
}

void ring_pair_unmap(struct ring_pair *pair) {
    if (pair->memory)
        munmap(pair->memory, ring_pair_size(pair->in.size));
    pair->memory = NULL;
}

static bool take_wakeup_request(const struct ring *ring) {
    return atomic_load(&ring->peer->wants_wakeup) && atomic_exchange(&ring->peer->wants_wakeup, 0);
}

ssize_t ring_read(struct ring *ring, void *bytes, size_t size, bool *wakes_peer) {
    uint32_t used = atomic_load(&ring->peer->position) - ring->position;
    *wakes_peer = false;
    if (used > ring->size)
        return -1;
    size = MIN(size, used);
    if (!size)
        return 0;
    size_t offset = ring->position & (ring->size - 1), first = MIN(size, ring->size - offset);
    memcpy(bytes, ring->bytes + offset, first);
    if (first < size)
        memcpy((uint8_t *)bytes + first, ring->bytes, size - first);
    ring->position += (uint32_t)size;
    atomic_store(&ring->own->position, ring->position);
    *wakes_peer = used - size <= ring->size / 2 && take_wakeup_request(ring);
    return (ssize_t)size;
}

static void copy_in(struct ring *ring, const uint8_t *bytes, size_t size) {
    size_t offset = ring->position & (ring->size - 1), first = MIN(size, ring->size - offset);
    memcpy(ring->bytes + offset, bytes, first);
    if (first < size)
        memcpy(ring->bytes, bytes + first, size - first);
    ring->position += (uint32_t)size;
}

ssize_t ring_write(struct ring *ring, const struct iovec *parts, size_t count, bool *wakes_peer) {
    uint32_t used = ring->position - atomic_load(&ring->peer->position);
    *wakes_peer = false;
    if (used > ring->size)
        return -1;
    size_t written = 0;
    for (size_t index = 0; index < count; index++) {
        size_t size = MIN(parts[index].iov_len, ring->size - used - written);
        if (size)
            copy_in(ring, parts[index].iov_base, size);
        written += size;
    }
    if (!written)
        return 0;
    atomic_store(&ring->own->position, ring->position);
    *wakes_peer = take_wakeup_request(ring);
    return (ssize_t)written;
}
