/* Locks, the checks on their use, and the block cache. */
#include "daemon/base/block_cache.h"
#include "daemon/base/lock.h"
#include "tests/unit/base/cases.h"

#include <malloc.h>
#include <pthread.h>

enum { MANY = 5000, THREADS = 4 };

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

#ifndef NDEBUG
static struct lock registry = LOCK_INITIALIZER(LOCK_REGISTRY);
static struct lock one_actor = LOCK_INITIALIZER(LOCK_ACTOR), another_actor = LOCK_INITIALIZER(LOCK_ACTOR);

static void *ask_whether_the_registry_is_held(void *answer) {
    *(bool *)answer = lock_is_held(&registry);
    return NULL;
}

START_TEST(a_thread_knows_which_locks_it_holds_itself) {
    lock_acquire(&registry);
    lock_acquire(&one_actor);
    ck_assert(lock_is_held(&registry) && lock_is_held(&one_actor) && !lock_is_held(&another_actor));
    ck_assert(!holds_no_lock_from(LOCK_ACTOR) && holds_no_lock_from(LOCK_ACTOR + 1));
    pthread_t other;
    bool other_holds_it = true;
    ck_assert_int_eq(pthread_create(&other, NULL, ask_whether_the_registry_is_held, &other_holds_it), 0);
    pthread_join(other, NULL);
    ck_assert(!other_holds_it);
    lock_release(&registry);
    lock_release(&one_actor);
    ck_assert(holds_no_lock_from(LOCK_SETTINGS));
}
END_TEST

static void lock_against_the_order(void) {
    lock_acquire(&one_actor);
    lock_acquire(&registry);
}

static void lock_two_of_one_rank(void) {
    lock_acquire(&one_actor);
    lock_acquire(&another_actor);
}

START_TEST(waiting_for_a_lock_out_of_order_aborts) {
    assert_aborts(lock_against_the_order, "wrong lock order");
    assert_aborts(lock_two_of_one_rank, "wrong lock order");
}
END_TEST

START_TEST(trying_a_lock_out_of_order_is_allowed) {
    lock_scope(&one_actor);
    ck_assert(lock_try(&registry) && lock_is_held(&registry));
    lock_release(&registry);
}
END_TEST

static void release_a_free_lock(void) {
    lock_release(&registry);
}

static void take_a_zeroed_lock(void) {
    lock_acquire(&(struct lock){0});
}

START_TEST(releasing_a_free_lock_or_taking_one_without_a_rank_aborts) {
    assert_aborts(release_a_free_lock, "lock_is_held");
    assert_aborts(take_a_zeroed_lock, "never initialised");
}
END_TEST
#endif

TCase *thread_tests(void) {
    TCase *tests = tcase_create("threads");
    tcase_add_test(tests, a_lock_admits_one_thread_at_a_time_and_wakes_every_sleeper);
    tcase_add_test(tests, a_condition_that_nobody_signals_ends_at_its_deadline);
    tcase_add_test(tests, a_recycled_block_is_large_enough_and_has_one_holder);
#ifndef NDEBUG
    tcase_add_test(tests, a_thread_knows_which_locks_it_holds_itself);
    tcase_add_test(tests, waiting_for_a_lock_out_of_order_aborts);
    tcase_add_test(tests, trying_a_lock_out_of_order_is_allowed);
    tcase_add_test(tests, releasing_a_free_lock_or_taking_one_without_a_rank_aborts);
#endif
    return tests;
}
