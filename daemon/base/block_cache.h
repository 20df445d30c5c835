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
#define RECYCLER_IS_OFF 1
#endif
#endif
#if defined(__SANITIZE_ADDRESS__) || defined(RECYCLER_IS_OFF)
enum { RECYCLED_LIMIT = 0 };
#else
enum { RECYCLED_LIMIT = 504 };
#endif

/* glibc's blocks are a multiple of 16 bytes less one word, so rounding up to these sizes wastes nothing. */
enum { RECYCLER_STEP = 16, RECYCLER_OFFSET = RECYCLER_STEP - sizeof(size_t) };
enum { RECYCLER_CLASSES = 32, RECYCLER_BATCH = 256 };

struct spare {
    struct spare *next;
};

struct spares {
    struct spare *first;
    size_t count;
};

extern _Thread_local struct spares thread_spares[RECYCLER_CLASSES];

static inline size_t recycler_class(size_t size) {
    return (size + RECYCLER_STEP - RECYCLER_OFFSET - 1) / RECYCLER_STEP;
}

/* What to ask malloc or realloc for, if the block is to be recycled. */
static inline size_t recycler_round(size_t size) {
    return size > RECYCLED_LIMIT ? size : recycler_class(size) * RECYCLER_STEP + RECYCLER_OFFSET;
}

__attribute__((noinline)) void *recycler_refill(size_t size);
__attribute__((noinline)) void recycler_pass_on(size_t class);

/* Whether a take would need no call. */
static inline bool recycler_has(size_t size) {
    return size <= RECYCLED_LIMIT && thread_spares[recycler_class(size)].first;
}

/* As malloc. */
static inline void *recycler_take(size_t size) {
    if (size > RECYCLED_LIMIT)
        return malloc(size);
    struct spares *spares = &thread_spares[recycler_class(size)];
    struct spare *spare = spares->first;
    if (!spare)
        return recycler_refill(size);
    spares->first = spare->next;
    spares->count--;
    __builtin_prefetch(spare->next, 1); /* another processor may have had it last */
    return spare;
}

/* As free, but not for NULL. `size` is no more than what was asked for, and not 0. */
static inline void recycler_give(void *block, size_t size) {
    if (size > RECYCLED_LIMIT) {
        free(block);
        return;
    }
    struct spares *spares = &thread_spares[recycler_class(size)];
    if (spares->count == RECYCLER_BATCH)
        recycler_pass_on(recycler_class(size));
    struct spare *spare = block;
    spare->next = spares->first;
    spares->first = spare;
    spares->count++;
}

/* Each gives what it holds back to malloc. A thread must do so before it ends. */
void recycler_empty_thread(void);
void recycler_empty_depot(void);
