/* From a post to the turn that handles it: mailboxes, the pool's queue, workers that start, sleep and retire, and
 * the tick. Each inline mirrors the C function of its name, in daemon/core/{post,handler,turn,pool,worker,tick,
 * lock}.c. The loop posts twice to isolate A, and pauses and resumes it. A's first event posts to isolate B and
 * to a client's connection, which is an errand. All four messages must be handled, and no handler may run on two
 * threads at once.
 *
 * What a lock guards is one step. Every other write that a handshake needs is an atomic exchange, or is followed
 * by a lock, so no store buffer is modelled. Idle timeouts and the tick would hide a lost wake-up by making up
 * for it, so a timeout may never come, and the tick runs only in the case that needs it: an event that does not
 * end until the others have been served. */
#include "flaws.inc"

#define WORKERS 2
#define LOOP WORKERS /* as the index of a thread */
#define A 1
#define B 2
#define CONNECTION 3

byte mail[4], handled;
bool scheduled[4], deaf[4], poked[4], paused[4], is_running[4];
bool event_is_long, has_posted;

chan queue = [2] of { byte };
byte waking;
bool ticking, errand_descriptor, loop_has_errand;
bool is_started[WORKERS], is_idle[WORKERS], is_busy[WORKERS];
byte next[WORKERS];
bool has_errand[WORKERS + 1];
byte wake_count[WORKERS]; /* struct condition */
bool asleep[WORKERS];     /* in the kernel */

inline condition_signal(worker) {
    wake_count[worker]++;
    asleep[worker] = false
}

/* With the pool's lock held. */
inline pool_dispatch() {
    ticking = ticking || len(queue) > 0;
    do
    :: waking < len(queue) && is_idle[0] -> is_idle[0] = false; condition_signal(0); waking++
    :: waking < len(queue) && is_idle[1] -> is_idle[1] = false; condition_signal(1); waking++
    :: waking < len(queue) && !is_started[0] -> is_started[0] = true; waking++ /* worker_start */
    :: waking < len(queue) && !is_started[1] -> is_started[1] = true; waking++
    :: else -> break
    od
}

inline queue_for_loop() {
    d_step { errand_descriptor = errand_descriptor || !loop_has_errand; loop_has_errand = true }
}

inline pool_submit(woken) {
    if
    :: woken == CONNECTION -> has_errand[me] = true /* push_errand */
    :: else ->
        d_step {
            if
            :: me == LOOP -> displaced = woken
            :: else -> displaced = next[me]; next[me] = woken
            fi
        }
        atomic { /* queue_and_dispatch */
            if
            :: displaced -> queue ! displaced; displaced = 0; pool_dispatch()
            :: else
            fi
        }
    fi
}

/* With what its caller does under the same hold of the lock: it adds a message, or else a poke. */
inline handler_wake_and_unlock(handler, needs_all) {
    d_step {
        mail[handler] = mail[handler] + needs_all;
        poked[handler] = poked[handler] || !needs_all;
        wake = !scheduled[handler] && !(deaf[handler] && needs_all);
        scheduled[handler] = scheduled[handler] || wake
    }
    if
    :: wake -> wake = false; pool_submit(handler)
    :: else
    fi
}

inline offer(handler) {
    handler_wake_and_unlock(handler, true)
}

inline handler_poke(handler) {
    handler_wake_and_unlock(handler, false)
}

#define TAKE_EMPTY 0
#define TAKE_MAIL 1
#define TAKE_POKED 2

inline come_to_rest(handler) {
    scheduled[handler] = false; deaf[handler] = is_held; is_running[handler] = false
}

inline handler_take(handler) {
    atomic {
        if
        :: poked[handler] ->
            poked[handler] = false;
            if
            :: LACKS(second_look_after_a_poke) -> take = TAKE_EMPTY
            :: else -> take = TAKE_POKED
            fi
        :: !poked[handler] && !is_held && mail[handler] -> mail[handler]--; take = TAKE_MAIL
        :: else -> take = TAKE_EMPTY
        fi;
        if
        :: LACKS(resting_under_the_lock_of_the_last_look) -> rests_late = take == TAKE_EMPTY
        :: else ->
            if
            :: take == TAKE_EMPTY -> come_to_rest(handler)
            :: else
            fi
        fi
    }
    if
    :: d_step { rests_late -> rests_late = false; come_to_rest(handler) }
    :: else
    fi
}

inline begin_turn(handler) {
    d_step { assert(scheduled[handler] && !is_running[handler]); is_running[handler] = true }
}

/* run, in daemon/server/connection.c, which may ask for another turn by pool_requeue. */
inline pool_run_errands() {
    d_step { take = has_errand[me]; has_errand[me] = false }
    if
    :: take ->
        begin_turn(CONNECTION);
        do
        :: handler_take(CONNECTION);
            if
            :: take == TAKE_MAIL -> handled++
            :: else -> break
            fi
        :: me != LOOP -> is_running[CONNECTION] = false; queue_for_loop(); break
        od
    :: else
    fi;
    take = 0
}

inline turn_run() {
    begin_turn(task);
    do
    ::  is_held = paused[task]; /* advance */
        handler_take(task);
        if
        :: take == TAKE_EMPTY -> break
        :: take == TAKE_POKED
        :: take == TAKE_MAIL ->
            if
            :: task == A && !has_posted ->
                has_posted = true;
                offer(B);
                offer(CONNECTION);
                !event_is_long || handled == 2
            :: else
            fi;
            handled++;
            if
            :: d_step { mail[task] -> again = task; is_running[task] = false } /* pool_requeue */
                break
            :: skip
            fi
        fi
    od;
    is_held = false;
    take = 0
}

inline run_slice() {
    do
    ::  turn_run();
        pool_run_errands(); /* follow_up */
        d_step { task = next[me]; next[me] = 0 }
        if
        :: task && !again
        :: break /* or its slice is over */
        fi
    od
}

/* From where it has let go of the pool's lock. */
inline condition_wait() {
    atomic {
        if
        :: LACKS(comparison_in_condition_wait) -> asleep[me] = true
        :: else -> asleep[me] = wake_count[me] == seen
        fi;
        if
        :: is_in_time = true
        :: is_in_time = false; asleep[me] = false
        fi
    }
end_idle:
    !asleep[me]
}

/* serve, with work, wait_for_work and retire. Each atomic block is one hold of the pool's lock. */
active [WORKERS] proctype worker() {
    byte me = _pid, task, again, displaced, take, seen;
    bool wake, is_held, rests_late, is_in_time;
end_retired:
    atomic {
        is_started[me] -> waking--;
dequeue:
        if
        :: nempty(queue) ->
            queue ? task;
            is_busy[me] = true;
            ticking = true;
            pool_dispatch()
        :: empty(queue) -> is_idle[me] = true; wake_count[me] = 0; seen = wake_count[me]; goto wait
        fi
    }
    run_slice();
    atomic {
        if
        :: task -> queue ! task; task = 0
        :: else
        fi;
        if
        :: again -> queue ! again; again = 0
        :: else
        fi;
        is_busy[me] = false;
        goto dequeue
    }
wait:
    condition_wait();
    atomic {
        if
        :: LACKS(second_look_after_an_idle_timeout) -> wake = is_in_time
        :: else -> wake = !is_idle[me]
        fi;
        is_in_time = false;
        if
        :: wake -> wake = false; waking--; goto dequeue
        :: else -> is_idle[me] = false; is_started[me] = false; pool_dispatch()
        fi
    }
    goto end_retired
}

inline take_over(busy) {
    if
    :: next[busy] -> queue ! next[busy]; next[busy] = 0
    :: else
    fi;
    has_errand[me] = has_errand[me] || has_errand[busy]; /* pool_adopt_errands */
    has_errand[busy] = false
}

#define KEEPS_TASKS(busy) (is_busy[busy] && (next[busy] || has_errand[busy]))
#define ANY_BUSY (is_busy[0] || is_busy[1])

active proctype loop() {
    byte me = LOOP, displaced, take, step;
    bool wake, is_held, rests_late;
    if
    :: event_is_long = true
    :: skip
    fi;
    do
    ::  if
        :: d_step { step == 0 || step == 2 -> step++ } offer(A)
        :: d_step { step == 1 || step == 3 -> step++; paused[A] = !paused[A] } handler_poke(A)
        :: d_step { /* pool_collect_errands */
                errand_descriptor -> errand_descriptor = false;
                has_errand[me] = loop_has_errand;
                loop_has_errand = false
            }
        :: atomic { /* pool_tick, when it changes anything */
                event_is_long && ticking && (KEEPS_TASKS(0) || KEEPS_TASKS(1) || (!ANY_BUSY && len(queue) == 0)) ->
                ticking = len(queue) > 0 || ANY_BUSY;
                if
                :: KEEPS_TASKS(0) -> take_over(0)
                :: KEEPS_TASKS(1) -> take_over(1)
                :: else
                fi;
                if
                :: LACKS(dispatch_after_take_over)
                :: else -> pool_dispatch()
                fi
            }
        :: handled == 4 -> break
        fi;
        pool_run_errands() /* pool_leave_loop */
    od
}
