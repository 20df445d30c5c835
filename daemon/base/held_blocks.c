#include "daemon/base/held_blocks.h"

#include <malloc.h>

/* Addresses that are 16 GiB apart share a list, which costs only some of the order. */
enum { REGION_BITS = 22, REGION_COUNT = 4096 };

/* glibc maps a larger block by itself, and unmaps it without any arena's lock. */
enum { LARGEST_HELD_BLOCK = 32 << 20 };

_Atomic uint64_t held_blocks_allowance;
static _Atomic uint64_t allowance_used;
static _Atomic(struct free_block *) regions[REGION_COUNT];

void held_blocks_allow(uint64_t bytes) {
    atomic_store(&held_blocks_allowance, bytes);
    if (!bytes)
        relaxed_store(&allowance_used, 0);
}

static bool use_allowance(size_t bytes) {
    if (relaxed_load(&allowance_used) + bytes > relaxed_load(&held_blocks_allowance))
        return false;
    relaxed_add(&allowance_used, bytes);
    return true;
}

static size_t region_of(const struct free_block *block) {
    return ((uintptr_t)block >> REGION_BITS) % REGION_COUNT;
}

/* Holds the blocks at the front of a list that are in one region, and returns the rest. */
static struct free_block *hold_run(struct free_block *first) {
    struct free_block *last = first;
    while (last->next && region_of(last->next) == region_of(first))
        last = last->next;
    struct free_block *rest = last->next;
    _Atomic(struct free_block *) *region = &regions[region_of(first)];
    struct free_block *head = relaxed_load(region);
    do
        last->next = head;
    /* release: the thread that frees the blocks sees their links, and all earlier use of them. */
    while (!atomic_compare_exchange_weak_explicit(region, &head, first, memory_order_release,
                                                  memory_order_relaxed));
    return rest;
}

void free_or_hold_list(struct free_block *first, size_t bytes) {
    if (relaxed_load(&held_blocks_allowance) && bytes <= LARGEST_HELD_BLOCK && use_allowance(bytes))
        while (first)
            first = hold_run(first);
    for (struct free_block *next; first; first = next) {
        next = first->next;
        free(first);
    }
}

void free_or_hold(void *memory, size_t size) {
    if (!relaxed_load(&held_blocks_allowance) || size < sizeof(struct free_block)) {
        free(memory);
        return;
    }
    struct free_block *block = memory;
    block->next = NULL;
    free_or_hold_list(block, size);
}

size_t held_blocks_free_next(struct held_cursor *cursor) {
    while (!cursor->blocks) {
        if (cursor->next_region == REGION_COUNT) {
            cursor->next_region = 0;
            return 0;
        }
        _Atomic(struct free_block *) *region = &regions[cursor->next_region++];
        if (relaxed_load(region))
            cursor->blocks = atomic_exchange_explicit(region, NULL, memory_order_acquire);
    }
    struct free_block *block = cursor->blocks;
    size_t size = malloc_usable_size(block);
    cursor->blocks = block->next;
    free(block);
    return size;
}
