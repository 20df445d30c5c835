/* Core's containers and locks. What is built of them is tested through the real daemon, in tests/system. */
#include "daemon/base/block_cache.h"
#include "daemon/base/lock.h"
#include "daemon/base/pqueue.h"
#include "daemon/base/table.h"
#include "proto/list.h"
#include "tests/unit/runner.h"

#include <malloc.h>
#include <pthread.h>
#include <string.h>

enum { MANY = 5000, THREADS = 4 };

START_TEST(a_walk_meets_each_lasting_entry_once_while_the_table_grows_and_shrinks) {
    static struct table_entry lasting[100], passing[MANY];
    unsigned met[100] = {0};
    struct table table = {0};
    for (size_t index = 0; index < 100; index++)
        table_add(&table, &lasting[index], hash_id(index));
    uint64_t cursor = 0;
    bool is_crowded = false;
    for (struct table_entry *entry; (entry = table_seek(&table, cursor));) {
        cursor = entry->hash + 1;
        if (entry < lasting || entry >= lasting + 100)
            continue;
        met[entry - lasting]++;
        is_crowded = !is_crowded;
        for (size_t index = 0; index < MANY; index++)
            if (is_crowded)
                table_add(&table, &passing[index], hash_id(100 + index));
            else
                table_remove(&table, &passing[index]);
    }
    for (size_t index = 0; index < 100; index++) {
        ck_assert_uint_eq(met[index], 1);
        ck_assert_ptr_eq(table_find(&table, hash_id(index)), &lasting[index]);
        table_remove(&table, &lasting[index]);
    }
    ck_assert_ptr_null(table.buckets);
}
END_TEST

START_TEST(deadlines_come_by_time_then_by_age_whatever_is_removed) {
    static struct pqueue_node deadlines[MANY];
    struct pqueue heap = {0};
    for (size_t index = 0; index < MANY; index++) {
        pqueue_insert(&heap, &deadlines[index], index * 7919 % 50);
        if (index % 3 == 2)
            pqueue_remove(&heap, index % 2 ? heap.first : &deadlines[index / 2]);
    }
    size_t expected = 0, count = 0;
    for (size_t index = 0; index < MANY; index++)
        expected += deadlines[index].pprev != NULL;
    for (struct pqueue_node *last = NULL, *first; (first = heap.first); last = first, count++) {
        pqueue_remove(&heap, first);
        ck_assert(!last || last->key < first->key || (last->key == first->key && last < first));
    }
    ck_assert_uint_eq(count, expected);
    ck_assert_uint_ge(count, MANY * 2 / 3);
}
END_TEST

static void run_threads(void *(*function)(void *)) {
    pthread_t threads[THREADS];
    for (size_t index = 0; index < THREADS; index++)
        ck_assert_int_eq(pthread_create(&threads[index], NULL, function, NULL), 0);
    for (size_t index = 0; index < THREADS; index++)
        pthread_join(threads[index], NULL);
}

static struct lock lock = LOCK_INITIALIZER(LOCK_LEAF);
static volatile size_t counter;

static void *count_under_the_lock(void *unused) {
    for (size_t round = 0; round < MANY; round++) {
        lock_scope(&lock);
        size_t seen = counter;
        if (round % 64 == 0)
            sched_yield(); /* so that others give up spinning, and sleep */
        counter = seen + 1;
    }
    return unused;
}

START_TEST(a_lock_admits_one_thread_at_a_time_and_wakes_every_sleeper) {
    run_threads(count_under_the_lock);
    ck_assert_uint_eq(counter, (size_t)THREADS * MANY);
}
END_TEST

START_TEST(a_condition_that_nobody_signals_ends_at_its_deadline) {
    lock_scope(&lock);
    uint64_t deadline = clock_now() + 5 * MILLISECOND;
    ck_assert(!condition_wait(&(struct condition){0}, &lock, deadline));
    ck_assert_uint_ge(clock_now(), deadline);
    ck_assert(!lock_try(&lock));
}
END_TEST

static atomic_size_t damaged_blocks;

static void *churn_blocks(void *unused) {
    uint8_t *blocks[3 * BLOCK_CACHE_BATCH];
    for (size_t size = 1; size < 600; size += 7) {
        for (size_t index = 0; index < sizeof blocks / sizeof(uint8_t *); index++)
            blocks[index] = memset(block_cache_alloc(size), (uint8_t)index, size);
        for (size_t index = 0; index < sizeof blocks / sizeof(uint8_t *); index++) {
            damaged_blocks += malloc_usable_size(blocks[index]) < size ||
                              blocks[index][0] != (uint8_t)index || blocks[index][size - 1] != (uint8_t)index;
            block_cache_free(blocks[index], size);
        }
    }
    block_cache_flush_thread();
    return unused;
}

START_TEST(a_recycled_block_is_large_enough_and_has_one_holder) {
    run_threads(churn_blocks);
    block_cache_flush_shared();
    ck_assert_uint_eq(damaged_blocks, 0);
}
END_TEST

int main(void) {
    TCase *tests = tcase_create("core");
    tcase_add_test(tests, a_walk_meets_each_lasting_entry_once_while_the_table_grows_and_shrinks);
    tcase_add_test(tests, deadlines_come_by_time_then_by_age_whatever_is_removed);
    tcase_add_test(tests, a_lock_admits_one_thread_at_a_time_and_wakes_every_sleeper);
    tcase_add_test(tests, a_condition_that_nobody_signals_ends_at_its_deadline);
    tcase_add_test(tests, a_recycled_block_is_large_enough_and_has_one_holder);
    return run_suite("core", (TCase *[]){tests, NULL});
}
