/* From a post to the turn that handles it: mailboxes, the run queue, the run-next slot, workers that start, sleep and
 * exit, and the monitor. daemon/sched/scheduler.h defines these words. Each inline mirrors the C function of its name
 * in daemon/delivery/{send,receive}.c, daemon/actor/actor.c, daemon/isolate/run.c, daemon/sched or
 * daemon/base/lock.c, unless its comment says otherwise.
 *
 * The event loop posts twice to isolate A, and pauses and resumes A. A's first event posts to isolate B and to a
 * client's connection, which is an inline task. All four messages must be handled, and no actor may run on two
 * threads at once. One queue stands for the three run queues, no mailbox is ever full, and no isolate ends.
 *
 * What a lock guards is one step. Every other write that a handshake needs is an atomic exchange, or is followed
 * by a lock, so no store buffer is modelled. Idle timeouts and the monitor would hide a lost wake-up by making up
 * for it. So a timeout may never come, and the monitor runs only in the case that needs it: an event that does not
 * end until the messages that it posted have been handled. */
#include "flaws.inc"

#define WORKERS 2
#define LOOP WORKERS /* the event loop's index among the threads */

/* The actors. 0 is no actor. */
#define A 1
#define B 2
#define CONNECTION 3

/* enum mail_filter */
#define SEND_OUTCOMES_ONLY 0
#define ALL_MAIL 1

/* enum take_result */
#define TAKE_EMPTY 0
#define TAKE_MAIL 1
#define TAKE_WOKEN 2

/* struct actor and struct isolate */
byte mail[4];
bool scheduled[4], outcomes_only[4], wake_pending[4], paused[4];

/* struct scheduler */
chan run_queue = [2] of { byte };
byte waking;
bool is_monitoring, inline_task_descriptor, is_queued_for_loop;

/* struct worker. The connection is the only inline task, so a stack of inline tasks is one bit. */
bool is_started[WORKERS], is_idle[WORKERS], is_busy[WORKERS];
byte run_next[WORKERS];
bool inline_tasks[WORKERS + 1];
byte signal_count[WORKERS]; /* struct condition */
bool asleep[WORKERS];       /* in the kernel */

/* Only the model has these. */
byte handled;
bool is_running[4], event_is_long, has_posted;

inline condition_signal(worker) {
    signal_count[worker]++;
    asleep[worker] = false
}

inline wake_idle_worker(worker) {
    is_idle[worker] = false;
    condition_signal(worker)
}

/* With the scheduler's lock held. */
inline scheduler_find_workers() {
    is_monitoring = is_monitoring || len(run_queue) > 0; /* monitor_start */
    do
    :: waking < len(run_queue) && is_idle[0] -> wake_idle_worker(0); waking++
    :: waking < len(run_queue) && is_idle[1] -> wake_idle_worker(1); waking++
    :: waking < len(run_queue) && !is_started[0] -> is_started[0] = true; waking++ /* worker_start */
    :: waking < len(run_queue) && !is_started[1] -> is_started[1] = true; waking++
    :: else -> break
    od
}

inline queue_for_loop() {
    d_step { inline_task_descriptor = inline_task_descriptor || !is_queued_for_loop; is_queued_for_loop = true }
}

inline scheduler_submit(ready) {
    if
    :: ready == CONNECTION -> inline_tasks[me] = true /* push_inline_task */
    :: else ->
        d_step {
            if
            :: me == LOOP -> displaced = ready
            :: else -> displaced = run_next[me]; run_next[me] = ready
            fi
        }
        atomic { /* queue_for_workers */
            if
            :: displaced -> run_queue ! displaced; displaced = 0; scheduler_find_workers()
            :: else
            fi
        }
    fi
}

/* The first step includes what the caller did under the same hold of the lock: offer adds a message, and actor_wake
 * sets wake_pending. */
inline actor_schedule_and_unlock(actor, added) {
    d_step {
        mail[actor] = mail[actor] + (added == ALL_MAIL);
        wake_pending[actor] = wake_pending[actor] || added == SEND_OUTCOMES_ONLY;
        must_schedule = !scheduled[actor] && !(outcomes_only[actor] && added == ALL_MAIL);
        scheduled[actor] = scheduled[actor] || must_schedule
    }
    if
    :: must_schedule -> must_schedule = false; scheduler_submit(actor)
    :: else
    fi
}

inline offer(actor) {
    actor_schedule_and_unlock(actor, ALL_MAIL) /* through notify_and_unlock */
}

inline actor_wake(actor) {
    actor_schedule_and_unlock(actor, SEND_OUTCOMES_ONLY)
}

/* The last lines of actor_take_mail. */
inline go_idle(actor) {
    scheduled[actor] = false; outcomes_only[actor] = is_paused; is_running[actor] = false
}

/* The filter is SEND_OUTCOMES_ONLY if `is_paused`. */
inline actor_take_mail(actor) {
    atomic {
        if
        :: wake_pending[actor] ->
            wake_pending[actor] = false;
            if
            :: LACKS(second_look_after_a_wake_up) -> take = TAKE_EMPTY
            :: else -> take = TAKE_WOKEN
            fi
        :: !wake_pending[actor] && !is_paused && mail[actor] -> mail[actor]--; take = TAKE_MAIL
        :: else -> take = TAKE_EMPTY
        fi;
        if
        :: LACKS(going_idle_under_the_lock_of_the_last_look) -> goes_idle_late = take == TAKE_EMPTY
        :: else ->
            if
            :: take == TAKE_EMPTY -> go_idle(actor)
            :: else
            fi
        fi
    }
    if
    :: d_step { goes_idle_late -> goes_idle_late = false; go_idle(actor) }
    :: else
    fi
}

/* The model's own check, at the start of every turn. */
inline begin_turn(actor) {
    d_step { assert(scheduled[actor] && !is_running[actor]); is_running[actor] = true }
}

/* This includes the connection's turn, which may ask for another turn with scheduler_requeue. */
inline scheduler_run_inline_tasks() {
    d_step { take = inline_tasks[me]; inline_tasks[me] = false }
    if
    :: take ->
        begin_turn(CONNECTION);
        do
        :: actor_take_mail(CONNECTION);
            if
            :: take == TAKE_MAIL -> handled++
            :: else -> break
            fi
        :: me != LOOP -> is_running[CONNECTION] = false; queue_for_loop(); break /* scheduler_requeue */
        od
    :: else
    fi;
    take = 0
}

inline advance() {
    is_paused = paused[task];
    actor_take_mail(task);
    if
    :: take == TAKE_MAIL ->
        if
        :: task == A && !has_posted ->
            has_posted = true;
            offer(B);
            offer(CONNECTION);
            !event_is_long || handled == 2
        :: else
        fi;
        handled++
    :: else
    fi
}

inline isolate_run() {
    begin_turn(task);
    do
    ::  advance();
        if
        :: take == TAKE_EMPTY -> break
        :: d_step { /* its slice is over, so scheduler_requeue */
                take != TAKE_EMPTY && mail[task] -> requeued = task; is_running[task] = false
            }
            break
        :: take != TAKE_EMPTY
        fi
    od;
    is_paused = false;
    take = 0
}

inline next_in_slice() {
    scheduler_run_inline_tasks();
    d_step { task = run_next[me]; run_next[me] = 0 }
}

inline run_slice() {
    do
    ::  isolate_run();
        next_in_slice();
        if
        :: task && !requeued
        :: break /* the slice may be over at any time */
        fi
    od
}

/* From the point where it has released the scheduler's lock. */
inline condition_wait() {
    atomic {
        if
        :: LACKS(comparison_in_condition_wait) -> asleep[me] = true
        :: else -> asleep[me] = signal_count[me] == seen
        fi;
        if
        :: is_in_time = true
        :: is_in_time = false; asleep[me] = false
        fi
    }
end_idle:
    !asleep[me]
}

/* worker_main, with work_on, wait_for_work and worker_exit. Each atomic block is one hold of the scheduler's lock. */
active [WORKERS] proctype worker() {
    byte me = _pid, task, requeued, displaced, take, seen;
    bool must_schedule, is_paused, goes_idle_late, is_in_time, has_work;
end_exited:
    atomic {
        is_started[me] -> waking--;
dequeue:
        if
        :: nempty(run_queue) ->
            run_queue ? task;
            is_busy[me] = true;
            is_monitoring = true;
            scheduler_find_workers()
        :: empty(run_queue) -> is_idle[me] = true; signal_count[me] = 0; seen = signal_count[me]; goto wait
        fi
    }
    run_slice();
    atomic {
        if
        :: task -> run_queue ! task; task = 0
        :: else
        fi;
        if
        :: requeued -> run_queue ! requeued; requeued = 0
        :: else
        fi;
        is_busy[me] = false;
        goto dequeue
    }
wait:
    condition_wait();
    atomic {
        if
        :: LACKS(second_look_after_an_idle_timeout) -> has_work = is_in_time
        :: else -> has_work = !is_idle[me]
        fi;
        is_in_time = false;
        if
        :: has_work -> has_work = false; waking--; goto dequeue
        :: else -> is_idle[me] = false; is_started[me] = false; scheduler_find_workers()
        fi
    }
    goto end_exited
}

/* For a worker whose turn is long. */
inline check_turn(busy) {
    if /* worker_queue_run_next */
    :: run_next[busy] -> run_queue ! run_next[busy]; run_next[busy] = 0
    :: else
    fi;
    inline_tasks[me] = inline_tasks[me] || inline_tasks[busy]; /* scheduler_adopt_inline_tasks */
    inline_tasks[busy] = false
}

#define KEEPS_TASKS(busy) (is_busy[busy] && (run_next[busy] || inline_tasks[busy]))
#define ANY_BUSY (is_busy[0] || is_busy[1])

/* The model runs a check only when that changes something. */
inline monitor_check() {
    atomic {
        event_is_long && is_monitoring && (KEEPS_TASKS(0) || KEEPS_TASKS(1) || (!ANY_BUSY && len(run_queue) == 0)) ->
        is_monitoring = len(run_queue) > 0 || ANY_BUSY;
        if
        :: KEEPS_TASKS(0) -> check_turn(0)
        :: KEEPS_TASKS(1) -> check_turn(1)
        :: else
        fi;
        if
        :: LACKS(finding_workers_after_check_turn)
        :: else -> scheduler_find_workers()
        fi
    }
}

inline scheduler_collect_inline_tasks() {
    d_step {
        inline_task_descriptor -> inline_task_descriptor = false;
        inline_tasks[me] = is_queued_for_loop;
        is_queued_for_loop = false
    }
}

active proctype event_loop() {
    byte me = LOOP, displaced, take, step;
    bool must_schedule, is_paused, goes_idle_late;
    if
    :: event_is_long = true
    :: skip
    fi;
    do
    ::  if
        :: d_step { step == 0 || step == 2 -> step++ } offer(A)
        :: d_step { step == 1 || step == 3 -> step++; paused[A] = !paused[A] } actor_wake(A)
        :: scheduler_collect_inline_tasks()
        :: monitor_check()
        :: handled == 4 -> break
        fi;
        scheduler_run_inline_tasks() /* scheduler_leave_loop */
    od
}
