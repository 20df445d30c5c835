/* A cache of small free blocks in front of malloc, for messages, requests and Lua's objects.
 *
 * glibc's malloc caches only seven blocks of each size for each thread, and takes a lock to free a block that
 * another thread allocated. Here each thread has a free list for each size class, and passes a full list to
 * the other threads as one batch. Every block still comes from malloc. So a block may be passed to free or
 * realloc, and malloc_trim can return the memory to the system once the lists are flushed. mimalloc and
 * jemalloc are about as fast, but keep freed memory much longer. docs/architecture.md has the figures. */
#pragma once

#include "daemon/base/held_blocks.h"

/* The cache is off under AddressSanitizer, which must see every malloc and free. */
#if defined(__has_feature)
#if __has_feature(address_sanitizer)
#define BLOCK_CACHE_IS_OFF 1
#endif
#endif
#if defined(__SANITIZE_ADDRESS__) || defined(BLOCK_CACHE_IS_OFF)
enum { BLOCK_CACHE_SIZE_LIMIT = 0 };
#else
enum { BLOCK_CACHE_SIZE_LIMIT = 504 };
#endif

/* glibc's blocks are a multiple of 16 bytes less one word, so rounding up to these sizes wastes nothing. */
enum { BLOCK_CACHE_STEP = 16, BLOCK_CACHE_OFFSET = BLOCK_CACHE_STEP - sizeof(size_t) };
enum { BLOCK_CACHE_CLASSES = 32, BLOCK_CACHE_BATCH = 256 };

struct free_list {
    struct free_block *first;
    size_t count;
};

extern _Thread_local struct free_list thread_free_lists[BLOCK_CACHE_CLASSES];

static inline size_t block_cache_class(size_t size) {
    return (size + BLOCK_CACHE_STEP - BLOCK_CACHE_OFFSET - 1) / BLOCK_CACHE_STEP;
}

/* The size to ask malloc or realloc for, if the block will be passed to block_cache_free. */
static inline size_t block_cache_round_size(size_t size) {
    return size > BLOCK_CACHE_SIZE_LIMIT ? size
                                         : block_cache_class(size) * BLOCK_CACHE_STEP + BLOCK_CACHE_OFFSET;
}

/* The slow paths, for when this thread's list is empty and when it is full. */
__attribute__((noinline)) void *block_cache_refill(size_t size);
__attribute__((noinline)) void block_cache_spill(size_t size_class);

/* Whether block_cache_alloc would find a block on this thread's list. */
static inline bool block_cache_has(size_t size) {
    return size <= BLOCK_CACHE_SIZE_LIMIT && thread_free_lists[block_cache_class(size)].first;
}

static inline void *block_cache_alloc(size_t size) {
    if (size > BLOCK_CACHE_SIZE_LIMIT)
        return malloc(size);
    struct free_list *list = &thread_free_lists[block_cache_class(size)];
    struct free_block *block = list->first;
    if (!block)
        return block_cache_refill(size);
    list->first = block->next;
    list->count--;
    __builtin_prefetch(block->next, 1); /* it may still be in another processor's cache */
    return block;
}

/* `memory` must not be NULL. `size` is at least 1, and at most the size that was allocated. */
static inline void block_cache_free(void *memory, size_t size) {
    if (size > BLOCK_CACHE_SIZE_LIMIT) {
        free_or_hold(memory, size);
        return;
    }
    struct free_list *list = &thread_free_lists[block_cache_class(size)];
    if (list->count == BLOCK_CACHE_BATCH)
        block_cache_spill(block_cache_class(size));
    struct free_block *block = memory;
    block->next = list->first;
    list->first = block;
    list->count++;
}

/* These free this thread's lists, and the shared batches. A thread must flush its lists before it exits. */
void block_cache_flush_thread(void);
void block_cache_flush_shared(void);
