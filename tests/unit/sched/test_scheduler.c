/* The scheduler, with real worker threads. The test's thread stands in for the event loop. It runs the
 * monitor with times of its own choosing, so the speed of the machine decides nothing. */
#include "daemon/sched/scheduler.h"
#include "tests/unit/sched/cases.h"

#include <poll.h>
#include <semaphore.h>

/* A task that records its turns. It is named by a letter, which is also its id. */
struct job {
    struct task task;
    void (*action)(struct job *job); /* optional */
    bool is_held;                    /* after the action, its turn lasts until the test posts `released` */
    sem_t has_run, released;
    pthread_t thread;
    unsigned turns;
    bool slice_was_over; /* at the end of its last turn */
};

static struct timer_queue timers;
static struct scheduler scheduler;
static struct job a, b, c, d, e;
static pthread_mutex_t order_lock = PTHREAD_MUTEX_INITIALIZER;
static struct transcript order;
static uint64_t monitor_time, stuck_id, stuck_duration;

static void wait_for(sem_t *semaphore) {
    while (sem_wait(semaphore) != 0) { /* a signal has interrupted it */
    }
}

static void run_job(struct task *task) {
    struct job *job = container_of(task, struct job, task);
    pthread_mutex_lock(&order_lock);
    transcript_add(&order, "%c", (char)task->id);
    pthread_mutex_unlock(&order_lock);
    job->thread = pthread_self();
    job->turns++;
    if (job->action)
        job->action(job);
    sem_post(&job->has_run);
    if (job->is_held)
        wait_for(&job->released);
    job->slice_was_over = scheduler_slice_is_over();
}

static void record_stuck(struct scheduler *unused, uint64_t task_id, uint64_t duration) {
    (void)unused;
    stuck_id = task_id;
    stuck_duration = duration;
}

static void set_max_workers(unsigned count) {
    scheduler_configure(&scheduler, count, 3600 * SECOND, 0);
}

static void setup(void) {
    require(timer_queue_init(&timers) && scheduler_init(&scheduler, &timers, 1));
    scheduler.on_stuck = record_stuck;
    set_max_workers(1);
    struct job *jobs[] = {&a, &b, &c, &d, &e};
    for (unsigned index = 0; index < 5; index++) {
        *jobs[index] = (struct job){.task = {.run = run_job, .id = 'a' + index}};
        sem_init(&jobs[index]->has_run, 0, 0);
        sem_init(&jobs[index]->released, 0, 0);
    }
    order = (struct transcript){0};
    monitor_time = MILLISECOND; /* long past by the real clock, which scheduler_stuck_tasks reads */
    stuck_id = 0;
}

static void teardown(void) {
    require(scheduler_stop(&scheduler, NEVER));
    scheduler_deinit(&scheduler);
    timer_queue_deinit(&timers);
}

static unsigned count_workers(void) {
    lock_scope(&scheduler.lock);
    return scheduler.worker_count;
}

static void submit(struct job *job) {
    scheduler_submit(&scheduler, &job->task, RUN_QUEUE_WOKEN);
}

/* Returns once the job has done its action, and is keeping a worker busy. */
static void start_and_hold(struct job *job) {
    job->is_held = true;
    submit(job);
    wait_for(&job->has_run);
}

/* Releases the held jobs, waits for the workers to end, and returns the order of all turns. */
static const char *finish(void) {
    sem_post(&a.released);
    sem_post(&b.released);
    require(scheduler_stop(&scheduler, NEVER));
    return order.text;
}

static void run_monitor_after(unsigned milliseconds) {
    monitor_time += milliseconds * MILLISECOND;
    scheduler_enter_loop();
    scheduler.monitor.on_expiry(&scheduler.monitor, monitor_time);
    scheduler_leave_loop(&scheduler);
}

static void run_inline_tasks(void) {
    scheduler_enter_loop();
    scheduler_collect_inline_tasks(&scheduler);
    scheduler_leave_loop(&scheduler);
}

static bool inline_tasks_wait(int timeout_ms) {
    return poll(&(struct pollfd){scheduler.inline_task_descriptor, POLLIN, 0}, 1, timeout_ms) == 1;
}

/* Actions */

static void submit_b(struct job *job) {
    (void)job;
    submit(&b);
}

static void submit_b_and_c(struct job *job) {
    (void)job;
    submit(&b);
    submit(&c);
}

static void submit_b_and_c_when_released(struct job *job) {
    wait_for(&job->released);
    submit_b_and_c(job);
}

static void requeue_once_when_released(struct job *job) {
    if (job->turns > 1)
        return;
    sem_post(&job->has_run);
    wait_for(&job->released);
    scheduler_requeue(&scheduler, &job->task);
}

static void submit_itself_99_times(struct job *job) {
    if (job->turns < 100)
        submit(job);
}

static void submit_b_and_expect_to_block(struct job *job) {
    submit_b(job);
    scheduler_expect_block();
}

/* Queues and workers */

START_TEST(workers_start_on_demand_and_up_to_the_maximum) {
    set_max_workers(2);
    ck_assert_uint_eq(count_workers(), 0);
    start_and_hold(&a);
    ck_assert_uint_eq(count_workers(), 1);
    start_and_hold(&b);
    submit(&c);
    ck_assert_uint_eq(count_workers(), 2);
    sem_post(&b.released);
    wait_for(&c.has_run);
    ck_assert(pthread_equal(c.thread, b.thread));
    ck_assert_str_eq(finish(), "a b c");
}
END_TEST

START_TEST(an_idle_worker_ends_and_the_next_task_starts_another) {
    scheduler_configure(&scheduler, 1, MILLISECOND, 0);
    submit(&a);
    while (count_workers())
        sched_yield();
    submit(&b);
    ck_assert_str_eq(finish(), "a b");
}
END_TEST

START_TEST(woken_tasks_run_before_new_ones_and_those_before_busy_ones) {
    start_and_hold(&a);
    scheduler_submit(&scheduler, &b.task, RUN_QUEUE_BUSY);
    scheduler_submit(&scheduler, &c.task, RUN_QUEUE_NEW);
    submit(&d);
    submit(&e);
    ck_assert_str_eq(finish(), "a d e c b");
}
END_TEST

START_TEST(a_starved_queue_goes_first_once) {
    start_and_hold(&a);
    scheduler_submit(&scheduler, &b.task, RUN_QUEUE_BUSY);
    scheduler_submit(&scheduler, &c.task, RUN_QUEUE_BUSY);
    for (int round = 0; round < 10; round++)
        run_monitor_after(1);
    submit(&d);
    submit(&e);
    ck_assert_str_eq(finish(), "a b d e c");
}
END_TEST

START_TEST(the_last_task_that_a_turn_submits_runs_next_and_others_join_the_queue) {
    a.action = submit_b_and_c_when_released;
    submit(&a);
    submit(&d);
    ck_assert_str_eq(finish(), "a c d b");
}
END_TEST

START_TEST(a_task_that_runs_next_needs_no_second_worker) {
    set_max_workers(2);
    a.action = submit_b;
    start_and_hold(&a);
    ck_assert_uint_eq(count_workers(), 1);
    ck_assert_str_eq(finish(), "a b");
    ck_assert(pthread_equal(b.thread, a.thread));
}
END_TEST

START_TEST(a_requeued_task_runs_after_those_that_wait) {
    a.action = requeue_once_when_released;
    submit(&a);
    submit(&b);
    scheduler_submit(&scheduler, &c.task, RUN_QUEUE_NEW);
    ck_assert_str_eq(finish(), "a b a c");
}
END_TEST

START_TEST(a_task_that_requeues_after_a_long_turn_counts_as_busy) {
    a.action = requeue_once_when_released;
    submit(&a);
    wait_for(&a.has_run);
    run_monitor_after(1);
    run_monitor_after(1);
    submit(&b);
    scheduler_submit(&scheduler, &c.task, RUN_QUEUE_NEW);
    ck_assert_str_eq(finish(), "a b c a");
}
END_TEST

START_TEST(an_optional_task_is_taken_only_if_a_worker_is_free) {
    a.is_held = true;
    ck_assert(scheduler_submit_if_idle(&scheduler, &a.task));
    wait_for(&a.has_run);
    ck_assert(!scheduler_submit_if_idle(&scheduler, &b.task));
    ck_assert_str_eq(finish(), "a");
}
END_TEST

START_TEST(stopping_fails_while_a_task_runs_and_then_runs_what_is_queued) {
    start_and_hold(&a);
    submit(&b);
    ck_assert(!scheduler_stop(&scheduler, clock_now()));
    ck_assert_str_eq(finish(), "a b");
    ck_assert_uint_eq(count_workers(), 0);
}
END_TEST

/* Inline tasks */

START_TEST(a_worker_runs_its_inline_tasks_after_the_turn_and_before_the_next_task) {
    a.action = submit_b_and_c;
    c.task.is_inline = true;
    start_and_hold(&a);
    ck_assert_uint_eq(c.turns, 0);
    ck_assert_str_eq(finish(), "a c b");
    ck_assert(pthread_equal(c.thread, a.thread));
}
END_TEST

START_TEST(the_event_loop_runs_its_inline_tasks_when_its_callback_ends) {
    a.task.is_inline = true;
    scheduler_enter_loop();
    submit(&a);
    ck_assert_uint_eq(a.turns, 0);
    ck_assert(!inline_tasks_wait(0));
    scheduler_leave_loop(&scheduler);
    ck_assert_uint_eq(a.turns, 1);
    ck_assert_uint_eq(count_workers(), 0);
}
END_TEST

START_TEST(an_inline_task_from_any_other_thread_wakes_the_event_loop) {
    a.task.is_inline = true;
    submit(&a);
    ck_assert(inline_tasks_wait(0));
    run_inline_tasks();
    ck_assert_uint_eq(a.turns, 1);
    ck_assert(!inline_tasks_wait(0));
}
END_TEST

START_TEST(an_inline_task_that_keeps_waking_itself_lets_the_event_loop_go_on) {
    a.task.is_inline = true;
    a.action = submit_itself_99_times;
    submit(&a);
    run_inline_tasks();
    ck_assert_uint_lt(a.turns, 10);
    while (inline_tasks_wait(0))
        run_inline_tasks();
    ck_assert_uint_eq(a.turns, 100);
}
END_TEST

/* The monitor */

START_TEST(the_monitor_takes_over_the_tasks_that_wait_for_a_long_turn) {
    set_max_workers(2);
    a.action = submit_b_and_c;
    c.task.is_inline = true;
    start_and_hold(&a);
    run_monitor_after(1);
    ck_assert_uint_eq(c.turns, 0);
    run_monitor_after(1);
    wait_for(&b.has_run);
    ck_assert(!pthread_equal(b.thread, a.thread));
    ck_assert(c.turns == 1 && pthread_equal(c.thread, pthread_self()));
    finish();
}
END_TEST

static const struct {
    bool other_task_waits;
    enum run_queue its_queue;
    unsigned age_ms;
    bool is_over;
} slices[] = {{false, 0, 19, false},
              {false, 0, 20, true},
              {true, RUN_QUEUE_BUSY, 3, false},
              {true, RUN_QUEUE_BUSY, 4, true},
              {true, RUN_QUEUE_WOKEN, 1, true}};

START_TEST(a_time_slice_ends_sooner_the_more_urgent_the_task_that_waits) {
    start_and_hold(&a);
    if (slices[_i].other_task_waits)
        scheduler_submit(&scheduler, &b.task, slices[_i].its_queue);
    run_monitor_after(1);
    run_monitor_after(slices[_i].age_ms);
    finish();
    ck_assert_int_eq(a.slice_was_over, slices[_i].is_over);
}
END_TEST

static _Thread_local volatile sig_atomic_t was_signalled;

static void note_signal(int number) {
    (void)number;
    was_signalled = true;
}

static void spin_until_signalled(struct job *job) {
    sem_post(&job->has_run);
    while (!was_signalled)
        poll(NULL, 0, 1);
}

static void require_no_signal(struct job *job) {
    sem_post(&job->has_run);
    wait_for(&job->released);
    require(!was_signalled);
}

START_TEST(only_an_interruptible_task_is_signalled_at_the_end_of_its_slice) {
    signal(PREEMPT_SIGNAL, note_signal);
    set_max_workers(2);
    a.action = spin_until_signalled;
    a.task.is_interruptible = true;
    b.action = require_no_signal;
    submit(&a);
    wait_for(&a.has_run);
    submit(&b);
    wait_for(&b.has_run);
    run_monitor_after(1);
    run_monitor_after(20);
    while (sem_trywait(&a.has_run) != 0) { /* the monitor repeats the signal until the task yields */
        sched_yield();
        run_monitor_after(0);
    }
    finish();
    ck_assert(a.slice_was_over && b.slice_was_over);
}
END_TEST

START_TEST(a_stuck_worker_is_reported_and_replaced_until_it_returns) {
    start_and_hold(&a);
    submit(&b);
    run_monitor_after(1);
    run_monitor_after(1); /* ends the slice */
    run_monitor_after(24);
    ck_assert_uint_eq(count_workers(), 1);
    ck_assert_uint_eq(stuck_id, 0);

    run_monitor_after(1);
    wait_for(&b.has_run);
    ck_assert_uint_eq(count_workers(), 2);
    ck_assert_uint_eq(stuck_id, 'a');
    ck_assert_uint_eq(stuck_duration, 26 * MILLISECOND);
    uint64_t ids[STUCK_WORKER_LIMIT];
    ck_assert_uint_eq(scheduler_stuck_tasks(&scheduler, ids), 1);
    ck_assert_uint_eq(ids[0], 'a');

    sem_post(&a.released);
    while (count_workers() > 1)
        sched_yield();
}
END_TEST

START_TEST(a_task_that_expects_to_block_is_replaced_at_once_and_is_not_stuck) {
    a.action = submit_b_and_expect_to_block;
    start_and_hold(&a);
    wait_for(&b.has_run);
    for (int round = 0; round < 3; round++)
        run_monitor_after(100);
    uint64_t ids[STUCK_WORKER_LIMIT];
    for (size_t count = scheduler_stuck_tasks(&scheduler, ids); count--;)
        ck_assert_uint_ne(ids[count], 'a');
    ck_assert_str_eq(finish(), "a b");
}
END_TEST

/* Many tasks that wake each other, while the monitor runs by the real clock */

enum { RELAYS = 16, WAKE_UPS = 20000 };

static struct relay {
    struct task task;
    atomic_uint pending; /* wake-ups that have had no turn; whoever raises it from 0 submits the task */
    atomic_bool is_running;
    unsigned turns; /* not atomic, so that TSan checks that each turn sees the one before */
} relays[RELAYS];
static atomic_uint wake_ups, finished_turns;

static void wake_a_relay(void) {
    unsigned number = relaxed_add(&wake_ups, 1);
    struct relay *relay = &relays[number * 2654435761U >> 28];
    if (number < WAKE_UPS && atomic_fetch_add(&relay->pending, 1) == 0)
        scheduler_submit(&scheduler, &relay->task, number % RUN_QUEUE_BULK);
}

static void run_relay(struct task *task) {
    struct relay *relay = container_of(task, struct relay, task);
    require(!atomic_exchange_explicit(&relay->is_running, true, memory_order_relaxed));
    require(relaxed_load(&relay->pending) > 0);
    relay->turns++;
    wake_a_relay();
    relaxed_store(&relay->is_running, false);
    if (atomic_fetch_sub(&relay->pending, 1) > 1)
        scheduler_requeue(&scheduler, task);
    relaxed_add(&finished_turns, 1);
}

START_TEST(each_submitted_task_runs_once_and_on_one_thread_at_a_time) {
    set_max_workers(4);
    for (unsigned index = 0; index < RELAYS; index++)
        relays[index].task = (struct task){.run = run_relay, .id = index, .is_inline = index % 4 == 0};
    for (int chain = 0; chain < 8; chain++)
        wake_a_relay();
    while (relaxed_load(&finished_turns) < WAKE_UPS) {
        inline_tasks_wait(1);
        scheduler_enter_loop();
        scheduler_collect_inline_tasks(&scheduler);
        timer_queue_run_due(&timers);
        scheduler_leave_loop(&scheduler);
    }
    finish();
    unsigned turns = 0;
    for (unsigned index = 0; index < RELAYS; index++)
        turns += relays[index].turns;
    ck_assert_uint_eq(turns, WAKE_UPS);
}
END_TEST

/* The bulk queue */

static void submit_in_bulk(struct job *job, uint64_t waker_id) {
    scheduler_submit_bulk(&scheduler, &job->task, waker_id);
}

static void do_nothing(struct task *task) {
    (void)task;
}

static void submit_many_and_then_c(struct job *job) {
    static struct task many[TURN_WAKE_LIMIT - 1];
    (void)job;
    for (size_t index = 0; index < TURN_WAKE_LIMIT - 1; index++) {
        many[index].run = do_nothing;
        scheduler_submit(&scheduler, &many[index], RUN_QUEUE_WOKEN);
    }
    submit(&b);
    submit(&c);
}

START_TEST(a_task_that_wakes_later_passes_those_that_one_turn_woke_beyond_its_limit) {
    a.action = submit_many_and_then_c;
    start_and_hold(&a);
    submit(&d);
    ck_assert_str_eq(finish(), "a b d c");
}
END_TEST

static void spend_the_turn_and_requeue(struct job *job) {
    if (job->turns > 1)
        return;
    turn_add_work(TURN_WORK_LIMIT - 1);
    require(!turn_is_spent());
    turn_add_work(1);
    require(turn_is_spent());
    submit(&c);
    scheduler_requeue(&scheduler, &job->task);
}

START_TEST(an_inline_task_that_has_spent_its_turn_waits_behind_those_that_it_woke) {
    start_and_hold(&a);
    b.task.is_inline = c.task.is_inline = true;
    b.action = spend_the_turn_and_requeue;
    submit(&b);
    run_inline_tasks();
    submit(&d);
    ck_assert_str_eq(finish(), "a b d c b");
}
END_TEST

static void submit_b_and_c_in_bulk(struct job *job) {
    submit_in_bulk(&b, job->task.id);
    submit_in_bulk(&c, job->task.id);
    require(count_workers() == 0);
}

START_TEST(the_bulk_tasks_of_an_inline_turn_start_only_after_it) {
    a.task.is_inline = true;
    a.action = submit_b_and_c_in_bulk;
    submit(&a);
    run_inline_tasks();
    ck_assert_str_eq(finish(), "a b c");
}
END_TEST

START_TEST(the_lanes_of_the_bulk_queue_take_turns) {
    start_and_hold(&a);
    submit_in_bulk(&b, 1);
    submit_in_bulk(&c, 1);
    submit_in_bulk(&d, 1);
    submit_in_bulk(&e, 2);
    ck_assert_str_eq(finish(), "a b e c d");
}
END_TEST

START_TEST(a_bulk_queue_that_nobody_serves_goes_first_until_the_next_check) {
    start_and_hold(&a);
    b.is_held = true;
    submit_in_bulk(&b, 1);
    submit_in_bulk(&c, 1);
    submit(&d);
    run_monitor_after(1);
    run_monitor_after(1);
    sem_post(&a.released);
    wait_for(&b.has_run);
    for (int check = 0; check < 3; check++)
        run_monitor_after(1);
    ck_assert_str_eq(finish(), "a b d c");
}
END_TEST

START_TEST(a_worker_that_replaces_a_stuck_one_takes_no_bulk_task_for_a_second) {
    signal(PREEMPT_SIGNAL, SIG_IGN);
    a.is_held = a.task.is_interruptible = true;
    submit_in_bulk(&a, 1);
    wait_for(&a.has_run);
    submit_in_bulk(&b, 1);
    for (int check = 0; check < 3; check++)
        run_monitor_after(30);
    submit(&c);
    wait_for(&c.has_run);
    submit(&d);
    wait_for(&d.has_run);
    ck_assert_uint_eq(b.turns, 0);
    run_monitor_after(1000);
    wait_for(&b.has_run);
    ck_assert_str_eq(finish(), "a c d b");
}
END_TEST

START_TEST(the_event_loop_leaves_all_but_a_few_heavy_tasks_to_the_workers) {
    struct job heavy[6];
    start_and_hold(&a);
    scheduler_enter_loop();
    b.task.is_inline = true;
    submit(&b);
    for (size_t index = 0; index < 6; index++) {
        heavy[index] = (struct job){.task = {.run = run_job, .id = 'h', .is_inline = true, .is_heavy = true}};
        sem_init(&heavy[index].has_run, 0, 0);
        submit(&heavy[index]);
    }
    scheduler_leave_loop(&scheduler);
    ck_assert_str_eq(finish(), "a h h h h b h h");
}
END_TEST

TCase *scheduler_tests(void) {
    TCase *tests = tcase_create("scheduler");
    tcase_add_checked_fixture(tests, setup, teardown);
    tcase_add_test(tests, workers_start_on_demand_and_up_to_the_maximum);
    tcase_add_test(tests, an_idle_worker_ends_and_the_next_task_starts_another);
    tcase_add_test(tests, woken_tasks_run_before_new_ones_and_those_before_busy_ones);
    tcase_add_test(tests, a_starved_queue_goes_first_once);
    tcase_add_test(tests, the_last_task_that_a_turn_submits_runs_next_and_others_join_the_queue);
    tcase_add_test(tests, a_task_that_runs_next_needs_no_second_worker);
    tcase_add_test(tests, a_requeued_task_runs_after_those_that_wait);
    tcase_add_test(tests, a_task_that_requeues_after_a_long_turn_counts_as_busy);
    tcase_add_test(tests, an_optional_task_is_taken_only_if_a_worker_is_free);
    tcase_add_test(tests, stopping_fails_while_a_task_runs_and_then_runs_what_is_queued);
    tcase_add_test(tests, a_worker_runs_its_inline_tasks_after_the_turn_and_before_the_next_task);
    tcase_add_test(tests, the_event_loop_runs_its_inline_tasks_when_its_callback_ends);
    tcase_add_test(tests, an_inline_task_from_any_other_thread_wakes_the_event_loop);
    tcase_add_test(tests, an_inline_task_that_keeps_waking_itself_lets_the_event_loop_go_on);
    tcase_add_test(tests, the_monitor_takes_over_the_tasks_that_wait_for_a_long_turn);
    tcase_add_loop_test(tests, a_time_slice_ends_sooner_the_more_urgent_the_task_that_waits, 0,
                        sizeof slices / sizeof *slices);
    tcase_add_test(tests, only_an_interruptible_task_is_signalled_at_the_end_of_its_slice);
    tcase_add_test(tests, a_stuck_worker_is_reported_and_replaced_until_it_returns);
    tcase_add_test(tests, a_task_that_expects_to_block_is_replaced_at_once_and_is_not_stuck);
    tcase_add_test(tests, each_submitted_task_runs_once_and_on_one_thread_at_a_time);
    tcase_add_test(tests, a_task_that_wakes_later_passes_those_that_one_turn_woke_beyond_its_limit);
    tcase_add_test(tests, an_inline_task_that_has_spent_its_turn_waits_behind_those_that_it_woke);
    tcase_add_test(tests, the_bulk_tasks_of_an_inline_turn_start_only_after_it);
    tcase_add_test(tests, the_lanes_of_the_bulk_queue_take_turns);
    tcase_add_test(tests, a_bulk_queue_that_nobody_serves_goes_first_until_the_next_check);
    tcase_add_test(tests, a_worker_that_replaces_a_stuck_one_takes_no_bulk_task_for_a_second);
    tcase_add_test(tests, the_event_loop_leaves_all_but_a_few_heavy_tasks_to_the_workers);
    return tests;
}
