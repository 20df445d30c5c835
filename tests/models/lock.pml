/* The futex lock of daemon/base/lock.[ch]. Each inline mirrors the C function of its name. Three threads take the
 * lock twice each. No two may hold it at once, and no thread may be left asleep. Every write is an atomic exchange,
 * so no store buffer is modelled. */
#include "flaws.inc"

#define THREADS 3
#define FREE 0
#define HELD 1
#define CONTENDED 2

byte state, holders;
bool asleep[THREADS];

/* The kernel compares and sleeps in one step, and may return early. */
inline futex_wait() {
    atomic { asleep[_pid] = state == CONTENDED }
    if
    :: skip -> !asleep[_pid]
    :: asleep[_pid] = false
    fi
}

inline futex_wake() {
    atomic {
        if
        :: asleep[0] -> asleep[0] = false
        :: asleep[1] -> asleep[1] = false
        :: asleep[2] -> asleep[2] = false
        :: else
        fi
    }
}

inline lock_take_if_free() {
    atomic { seen = state; state = (seen == FREE -> HELD : seen) }
}

inline lock_wait() {
    if /* one round of spinning stands for all of them */
    :: lock_take_if_free()
    :: skip
    fi;
    do
    :: seen == FREE -> break
    :: else ->
        atomic { seen = state; state = CONTENDED }
        if
        :: seen == FREE ->
            if
            :: LACKS(staying_contended_after_a_wait) -> state = HELD
            :: else
            fi
        :: else -> futex_wait()
        fi
    od
}

inline lock_acquire() {
    lock_take_if_free();
    if
    :: seen != FREE -> lock_wait()
    :: else
    fi
}

inline lock_release() {
    atomic { seen = state; state = FREE }
    if
    :: seen == CONTENDED -> futex_wake()
    :: else
    fi
}

active [THREADS] proctype thread() {
    byte seen, round;
    for (round : 1 .. 2) {
        lock_acquire();
        holders++;
        assert(holders == 1);
        holders--;
        lock_release()
    }
}
