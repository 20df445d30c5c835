#include "daemon/base/block_cache.h"

#include "daemon/base/lock.h"

enum { DEPOT_BATCHES = 8, MISSES_PER_GROWTH = 512, GROWTH = 96 << 10 };

_Thread_local struct spares thread_spares[BLOCK_CACHE_CLASSES];

/* One for the process, as malloc is. Its locks come last of all. */
static struct shelf {
    _Alignas(64) struct lock lock;
    atomic_size_t count; /* a hint without the lock */
    struct spare *batches[DEPOT_BATCHES];
} depot[BLOCK_CACHE_CLASSES] = {[0 ... BLOCK_CACHE_CLASSES - 1] = {.lock = LOCK_INITIALIZER(LOCK_LEAF)}};

static void free_all(struct spare *spare) {
    for (struct spare *next; spare; spare = next) {
        next = spare->next;
        free(spare);
    }
}

static struct spare *take_batch(struct shelf *shelf) {
    if (!relaxed_load(&shelf->count))
        return NULL;
    lock_scope(&shelf->lock);
    return relaxed_load(&shelf->count) ? shelf->batches[relaxed_add(&shelf->count, -1) - 1] : NULL;
}

static bool shelve(struct shelf *shelf, struct spare *batch) {
    lock_scope(&shelf->lock);
    if (relaxed_load(&shelf->count) == DEPOT_BATCHES)
        return false;
    shelf->batches[relaxed_add(&shelf->count, 1)] = batch;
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
    size_t class = block_cache_class(size);
    struct spare *batch = take_batch(&depot[class]);
    if (!batch) {
        grow_heap_ahead();
        return malloc(block_cache_round_size(size));
    }
    thread_spares[class] = (struct spares){batch->next, BLOCK_CACHE_BATCH - 1};
    return batch;
}

void block_cache_pass_on(size_t class) {
    if (!shelve(&depot[class], thread_spares[class].first))
        free_all(thread_spares[class].first);
    thread_spares[class] = (struct spares){0};
}

void block_cache_flush_thread(void) {
    for (size_t class = 0; class < BLOCK_CACHE_CLASSES; class ++) {
        free_all(thread_spares[class].first);
        thread_spares[class] = (struct spares){0};
    }
}

void block_cache_flush_shared(void) {
    for (size_t class = 0; class < BLOCK_CACHE_CLASSES; class ++)
        for (struct spare *batch; (batch = take_batch(&depot[class]));)
            free_all(batch);
}
