/* The timer queue. A time of a few nanoseconds is long past, so these tests need not wait for the clock. */
#include "daemon/sched/timer.h"
#include "proto/list.h"
#include "tests/unit/sched/cases.h"

#include <poll.h>
#include <pthread.h>
#include <semaphore.h>

struct named_timer {
    struct timer timer;
    const char *name;
};

static struct timer_queue timers;
static struct named_timer a, b, c;
static struct transcript expired;
static uint64_t tomorrow;

static void record_expiry(struct timer *timer, uint64_t now) {
    (void)now;
    transcript_add(&expired, "%s", container_of(timer, struct named_timer, timer)->name);
}

static void setup(void) {
    require(timer_queue_init(&timers));
    a = (struct named_timer){{.on_expiry = record_expiry}, "a"};
    b = (struct named_timer){{.on_expiry = record_expiry}, "b"};
    c = (struct named_timer){{.on_expiry = record_expiry}, "c"};
    tomorrow = clock_now() + 86400 * SECOND;
}

static void teardown(void) {
    timer_queue_deinit(&timers);
}

/* Returns the names of the timers that expired. */
static const char *run_due(void) {
    expired = (struct transcript){0};
    timer_queue_run_due(&timers);
    return expired.text;
}

static bool descriptor_is_readable(int timeout_ms) {
    return poll(&(struct pollfd){timers.descriptor, POLLIN, 0}, 1, timeout_ms) == 1;
}

START_TEST(timers_expire_once_in_the_order_of_their_times_then_of_arming) {
    timer_arm(&timers, &c.timer, 2);
    timer_arm(&timers, &a.timer, 2);
    timer_arm(&timers, &b.timer, 1);
    ck_assert_str_eq(run_due(), "b c a");
    ck_assert_str_eq(run_due(), "");
}
END_TEST

START_TEST(arming_again_moves_a_timer_only_to_an_earlier_time) {
    timer_arm(&timers, &a.timer, 1);
    timer_arm(&timers, &a.timer, tomorrow);
    timer_arm(&timers, &b.timer, tomorrow);
    timer_arm(&timers, &c.timer, NEVER);
    ck_assert_str_eq(run_due(), "a");
    timer_arm(&timers, &b.timer, 1);
    ck_assert_str_eq(run_due(), "b");
}
END_TEST

START_TEST(a_cancelled_timer_does_not_expire) {
    timer_arm(&timers, &a.timer, 1);
    timer_arm(&timers, &b.timer, 2);
    timer_cancel(&timers, &a.timer);
    timer_cancel(&timers, &c.timer); /* it was never armed */
    ck_assert_str_eq(run_due(), "b");
}
END_TEST

START_TEST(the_descriptor_is_readable_only_while_a_timer_is_due) {
    timer_arm(&timers, &a.timer, tomorrow);
    ck_assert(!descriptor_is_readable(0));
    timer_arm(&timers, &b.timer, clock_now() + MILLISECOND);
    ck_assert(descriptor_is_readable(-1));
    ck_assert_str_eq(run_due(), "b");
    ck_assert(!descriptor_is_readable(0));
    timer_arm(&timers, &a.timer, 1);
    ck_assert(descriptor_is_readable(-1));
    timer_cancel(&timers, &a.timer);
    ck_assert(!descriptor_is_readable(0));
}
END_TEST

static void arm_again(struct timer *timer, uint64_t now) {
    timer_arm(&timers, timer, now);
}

START_TEST(a_timer_that_is_always_due_does_not_keep_the_event_loop) {
    a.timer.on_expiry = arm_again;
    timer_arm(&timers, &a.timer, 1);
    timer_arm(&timers, &b.timer, 2);
    ck_assert_str_eq(run_due(), "b");
    ck_assert(descriptor_is_readable(-1));
    timer_cancel(&timers, &a.timer);
}
END_TEST

static sem_t callback_began;
static atomic_bool is_cancelling, callback_ended;

static void outlast_the_cancel(struct timer *timer, uint64_t now) {
    (void)now;
    sem_post(&callback_began);
    while (!is_cancelling)
        sched_yield();
    for (int round = 0; round < 20; round++) /* gives a cancel that does not wait the time to return */
        sched_yield();
    timer_arm(&timers, timer, tomorrow);
    callback_ended = true;
}

static void *run_timers(void *unused) {
    timer_queue_run_due(&timers);
    return unused;
}

START_TEST(cancelling_waits_for_a_running_callback_and_undoes_its_arming) {
    sem_init(&callback_began, 0, 0);
    a.timer.on_expiry = outlast_the_cancel;
    timer_arm(&timers, &a.timer, 1);
    pthread_t event_loop;
    ck_assert_int_eq(pthread_create(&event_loop, NULL, run_timers, NULL), 0);
    sem_wait(&callback_began);
    is_cancelling = true;
    timer_cancel(&timers, &a.timer);
    ck_assert(callback_ended);
    pthread_join(event_loop, NULL);
    ck_assert_ptr_null(a.timer.deadline.pprev);
}
END_TEST

#ifndef NDEBUG
static void free_the_queue_with_a_timer_in_it(void) {
    timer_arm(&timers, &a.timer, tomorrow);
    timer_queue_deinit(&timers);
}

START_TEST(freeing_a_queue_that_has_a_timer_aborts) {
    assert_aborts(free_the_queue_with_a_timer_in_it, "timer_queue_deinit");
}
END_TEST
#endif

TCase *timer_tests(void) {
    TCase *tests = tcase_create("timers");
    tcase_add_checked_fixture(tests, setup, teardown);
    tcase_add_test(tests, timers_expire_once_in_the_order_of_their_times_then_of_arming);
    tcase_add_test(tests, arming_again_moves_a_timer_only_to_an_earlier_time);
    tcase_add_test(tests, a_cancelled_timer_does_not_expire);
    tcase_add_test(tests, the_descriptor_is_readable_only_while_a_timer_is_due);
    tcase_add_test(tests, a_timer_that_is_always_due_does_not_keep_the_event_loop);
    tcase_add_test(tests, cancelling_waits_for_a_running_callback_and_undoes_its_arming);
#ifndef NDEBUG
    tcase_add_test(tests, freeing_a_queue_that_has_a_timer_aborts);
#endif
    return tests;
}
