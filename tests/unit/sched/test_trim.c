/* Returning memory to the system: which blocks are held back, and how they are passed on. */
#include "daemon/account/trim.h"
#include "tests/unit/sched/cases.h"

enum { MIB = 1 << 20, BLOCK = 64 << 10, HOLD_THRESHOLD = 128 * MIB };

static struct timer_queue timers;
static struct trim trim;
static _Atomic uint64_t total;

static void setup(void) {
    require(timer_queue_init(&timers));
    trim_init(&trim, &total, &timers);
    total = 1024 * MIB;
    trim_on_growth(&trim, total);
}

static void teardown(void) {
    trim_deinit(&trim);
    timer_queue_deinit(&timers);
}

static void refund(size_t size) {
    total -= size;
    trim_on_refund(&trim, total);
}

static void free_blocks(size_t count) {
    for (; count; count--) {
        void *block = malloc(BLOCK);
        require(block);
        free_or_hold(block, BLOCK);
    }
}

static size_t count_and_free_held(void) {
    size_t count = 0;
    for (struct held_cursor cursor = {0}; held_blocks_free_next(&cursor);)
        count++;
    return count;
}

/* Expires a timer now. Returns false if it was not armed. */
static bool expire(struct timer *timer) {
    if (!timer->deadline.pprev)
        return false;
    timer_cancel(&timers, timer);
    timer->on_expiry(timer, clock_now());
    return true;
}

START_TEST(nothing_is_held_back_after_a_small_fall) {
    refund(HOLD_THRESHOLD);
    free_blocks(10);
    ck_assert_uint_eq(count_and_free_held(), 0);
}
END_TEST

START_TEST(little_more_is_held_back_than_the_total_has_fallen) {
    refund(160 * MIB);
    free_blocks(4000);
    ck_assert_uint_eq(count_and_free_held(), 200 * MIB / BLOCK);
}
END_TEST

START_TEST(a_heap_is_held_back_although_it_is_refunded_only_at_the_end) {
    trim_begin_free(&trim, 512 * MIB);
    ck_assert(expire(&trim.check) && expire(&trim.check));
    free_blocks(10);
    trim_end_free(&trim, 512 * MIB);
    ck_assert_uint_eq(count_and_free_held(), 10);
}
END_TEST

START_TEST(held_blocks_are_freed_in_steps_once_the_total_has_stopped_falling) {
    refund(200 * MIB);
    free_blocks(200 * MIB / BLOCK);
    ck_assert(expire(&trim.check) && !expire(&trim.step));
    ck_assert(expire(&trim.check) && !held_blocks_allowance);
    size_t steps = 0;
    while (expire(&trim.step))
        steps++;
    ck_assert_uint_ge(steps, 4); /* none takes more than 64 MiB */
    ck_assert_uint_eq(count_and_free_held(), 0);
    ck_assert(!expire(&trim.check));
}
END_TEST

START_TEST(a_total_that_goes_on_falling_does_not_put_the_release_off_for_ever) {
    refund(HOLD_THRESHOLD);
    size_t checks = 0;
    for (; !trim.step.deadline.pprev; checks++) {
        refund(4 * MIB);
        require(expire(&trim.check));
    }
    ck_assert_uint_eq(checks, 200);
}
END_TEST

START_TEST(memory_is_returned_only_once_the_total_has_stayed_low) {
    refund(1000 * MIB);
    while (!trim.step.deadline.pprev)
        require(expire(&trim.check));
    while (expire(&trim.step)) {
    }
    refund(20 * MIB);
    total += 20 * MIB;
    trim_on_growth(&trim, total);
    refund(20 * MIB);
    ck_assert(expire(&trim.check) && !expire(&trim.step));
    ck_assert(expire(&trim.check) && expire(&trim.step));
}
END_TEST

START_TEST(a_list_is_held_whole_and_comes_back_by_region) {
    enum { COUNT = 1000 };
    struct free_block *blocks[COUNT], *list = NULL;
    for (size_t index = 0; index < COUNT; index++)
        require((blocks[index] = malloc(BLOCK / 4)));
    for (size_t index = 0; index < COUNT; index++) {
        struct free_block *block = blocks[index * 397 % COUNT];
        block->next = list;
        list = block;
    }
    held_blocks_allow(HOLD_THRESHOLD);
    free_or_hold_list(list, COUNT * BLOCK / 4);
    size_t count = 0, regions = 0;
    for (struct held_cursor cursor = {0}; held_blocks_free_next(&cursor); count++)
        regions += !cursor.blocks;
    ck_assert_uint_eq(count, COUNT);
    ck_assert_uint_lt(regions, 20);
}
END_TEST

TCase *trim_tests(void) {
    TCase *tests = tcase_create("trim");
    tcase_add_checked_fixture(tests, setup, teardown);
    tcase_add_test(tests, nothing_is_held_back_after_a_small_fall);
    tcase_add_test(tests, little_more_is_held_back_than_the_total_has_fallen);
    tcase_add_test(tests, a_heap_is_held_back_although_it_is_refunded_only_at_the_end);
    tcase_add_test(tests, held_blocks_are_freed_in_steps_once_the_total_has_stopped_falling);
    tcase_add_test(tests, a_total_that_goes_on_falling_does_not_put_the_release_off_for_ever);
    tcase_add_test(tests, memory_is_returned_only_once_the_total_has_stayed_low);
    tcase_add_test(tests, a_list_is_held_whole_and_comes_back_by_region);
    return tests;
}
