/* The futex lock of daemon/core/lock.[ch]. Three threads take it twice each: never two at once, and none is left
 * asleep. Every write is an atomic exchange, so none waits in a store buffer. */
#include "flaws.inc"

#define THREADS 3
#define FREE 0
#define HELD 1
#define CONTENDED 2

byte state, holders;
bool asleep[THREADS];

/* The kernel compares and sleeps in one step, and may return early. */
inline word_wait() {
    atomic { asleep[_pid] = state == CONTENDED }
    if
    :: skip -> !asleep[_pid]
    :: asleep[_pid] = false
    fi
}

inline word_wake() {
    atomic {
        if
        :: asleep[0] -> asleep[0] = false
        :: asleep[1] -> asleep[1] = false
        :: asleep[2] -> asleep[2] = false
        :: else
        fi
    }
}

inline lock_try() {
    atomic { seen = state; state = (seen == FREE -> HELD : seen) }
}

inline lock_wait() {
    if /* the spinning, of which one round stands for all */
    :: lock_try()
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
        :: else -> word_wait()
        fi
    od
}

inline lock_release() {
    atomic { seen = state; state = FREE }
    if
    :: seen == CONTENDED -> word_wake()
    :: else
    fi
}

active [THREADS] proctype thread() {
    byte seen, round;
    for (round : 1 .. 2) {
        lock_try();
        if
        :: seen != FREE -> lock_wait()
        :: else
        fi;
        holders++;
        assert(holders == 1);
        holders--;
        lock_release()
    }
}
