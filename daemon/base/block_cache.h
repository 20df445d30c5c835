/* Small blocks, such as messages and Lua's objects, are freed and made again by the million. malloc keeps
 * only seven of a size at hand, and takes a lock for a block that crosses threads. So each thread keeps its
 * own lists, and passes whole batches to others through a depot. Every block is still one of malloc's: it may
 * be given to free, and once the lists are emptied malloc_trim gives the memory back, which the packaged
 * allocators do not do for a thread that sleeps. */
#pragma once

#include <stdbool.h>
#include <stdlib.h>

/* Sanitizers must see every block's life. */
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

struct spare {
    struct spare *next;
};

struct spares {
    struct spare *first;
    size_t count;
};

extern _Thread_local struct spares thread_spares[BLOCK_CACHE_CLASSES];

static inline size_t block_cache_class(size_t size) {
    return (size + BLOCK_CACHE_STEP - BLOCK_CACHE_OFFSET - 1) / BLOCK_CACHE_STEP;
}

/* What to ask malloc or realloc for, if the block is to be recycled. */
static inline size_t block_cache_round_size(size_t size) {
    return size > BLOCK_CACHE_SIZE_LIMIT ? size
                                         : block_cache_class(size) * BLOCK_CACHE_STEP + BLOCK_CACHE_OFFSET;
}

__attribute__((noinline)) void *block_cache_refill(size_t size);
__attribute__((noinline)) void block_cache_pass_on(size_t class);

/* Whether a take would need no call. */
static inline bool block_cache_has(size_t size) {
    return size <= BLOCK_CACHE_SIZE_LIMIT && thread_spares[block_cache_class(size)].first;
}

/* As malloc. */
static inline void *block_cache_alloc(size_t size) {
    if (size > BLOCK_CACHE_SIZE_LIMIT)
        return malloc(size);
    struct spares *spares = &thread_spares[block_cache_class(size)];
    struct spare *spare = spares->first;
    if (!spare)
        return block_cache_refill(size);
    spares->first = spare->next;
    spares->count--;
    __builtin_prefetch(spare->next, 1); /* another processor may have had it last */
    return spare;
}

/* As free, but not for NULL. `size` is no more than what was asked for, and not 0. */
static inline void block_cache_free(void *block, size_t size) {
    if (size > BLOCK_CACHE_SIZE_LIMIT) {
        free(block);
        return;
    }
    struct spares *spares = &thread_spares[block_cache_class(size)];
    if (spares->count == BLOCK_CACHE_BATCH)
        block_cache_pass_on(block_cache_class(size));
    struct spare *spare = block;
    spare->next = spares->first;
    spares->first = spare;
    spares->count++;
}

/* Each gives what it holds back to malloc. A thread must do so before it ends. */
void block_cache_flush_thread(void);
void block_cache_flush_shared(void);
