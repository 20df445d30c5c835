#include "daemon/base/block_cache.h"

#include "daemon/base/lock.h"

enum { MOST_SHARED_BATCHES = 8, MISSES_PER_GROWTH = 512, GROWTH = 96 << 10 };

_Thread_local struct free_list thread_free_lists[BLOCK_CACHE_CLASSES];

/* For each size class, the full lists that any thread may take. */
static struct batch_stack {
    _Alignas(64) struct lock lock;
    atomic_size_t count; /* only a hint without the lock */
    struct free_block *batches[MOST_SHARED_BATCHES];
} shared[BLOCK_CACHE_CLASSES] = {[0 ... BLOCK_CACHE_CLASSES - 1] = {.lock = LOCK_INITIALIZER(LOCK_LEAF)}};

static void free_blocks(size_t size_class, struct free_block *first, size_t count) {
    if (first)
        free_or_hold_list(first, count * (size_class * BLOCK_CACHE_STEP + BLOCK_CACHE_OFFSET));
}

static struct free_block *pop_batch(struct batch_stack *stack) {
    if (!relaxed_load(&stack->count))
        return NULL;
    lock_scope(&stack->lock);
    return relaxed_load(&stack->count) ? stack->batches[relaxed_add(&stack->count, -1) - 1] : NULL;
}

static bool push_batch(struct batch_stack *stack, struct free_block *batch) {
    lock_scope(&stack->lock);
    if (relaxed_load(&stack->count) == MOST_SHARED_BATCHES)
        return false;
    stack->batches[relaxed_add(&stack->count, 1)] = batch;
    return true;
}

/* glibc grows a thread's heap a page at a time, with a system call for each, unless it is asked for more. */
static void grow_heap_ahead(void) {
    static _Thread_local unsigned misses;
    if (++misses % MISSES_PER_GROWTH)
        return;
    void *volatile block = malloc(GROWTH);
    free(block);
}

void *block_cache_refill(size_t size) {
    size_t size_class = block_cache_class(size);
    struct free_block *batch = pop_batch(&shared[size_class]);
    if (!batch) {
        grow_heap_ahead();
        return malloc(block_cache_round_size(size));
    }
    thread_free_lists[size_class] = (struct free_list){batch->next, BLOCK_CACHE_BATCH - 1};
    return batch;
}

void block_cache_spill(size_t size_class) {
    if (!push_batch(&shared[size_class], thread_free_lists[size_class].first))
        free_blocks(size_class, thread_free_lists[size_class].first, BLOCK_CACHE_BATCH);
    thread_free_lists[size_class] = (struct free_list){0};
}

void block_cache_flush_thread(void) {
    for (size_t size_class = 0; size_class < BLOCK_CACHE_CLASSES; size_class++) {
        free_blocks(size_class, thread_free_lists[size_class].first, thread_free_lists[size_class].count);
        thread_free_lists[size_class] = (struct free_list){0};
    }
}

void block_cache_flush_shared(void) {
    for (size_t size_class = 0; size_class < BLOCK_CACHE_CLASSES; size_class++)
        for (struct free_block *batch; (batch = pop_batch(&shared[size_class]));)
            free_blocks(size_class, batch, BLOCK_CACHE_BATCH);
}
