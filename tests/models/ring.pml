/* The shared-memory transport: a client, its connection in the daemon, and the ring poller. Bytes go one way,
 * the other or both, and all must arrive. Each inline mirrors the C function of its name, in proto/ring.[ch],
 * client/lib/transport/{shm,transport}.c and daemon/connection/{channel,connection_actor,ring_poller}.c.
 *
 * A store to the shared header waits in a store buffer, where only its own side sees it, until a fence or any
 * later moment. A seq_cst store is a store and a fence. No wait has a timeout, which would hide a lost wake-up. */
#include "flaws.inc"

#define SIZE 3 /* the least at which a reader can leave a writer asleep */
#define CLIENT 0
#define DAEMON 1

/* The header's words. A ring is known by the side that writes to it. */
#define WRITTEN(side) (4 * (side))
#define WRITER_SLEEPS(side) (4 * (side) + 1)
#define READ(side) (4 * (side) + 2)
#define READER_SLEEPS(side) (4 * (side) + 3)
#define NOTHING 255

byte memory[8];
byte buffered[8] = NOTHING;
#define OWN(word) (buffered[word] == NOTHING -> memory[word] : buffered[word])

/* Whether each side has a wake-up pending. For the client that is a byte in its socket. For the daemon it is a
 * call of actor_wake, which starts a round of the connection, as socket.pml and scheduler.pml show. */
bool wakeup[2];
bool is_watched, poller_is_locked;

inline flush(word) {
    memory[word] = OWN(word);
    buffered[word] = NOTHING
}

#define store(word, value) d_step { flush(word); buffered[word] = value }

inline fence(side) {
    d_step {
        flush(WRITTEN(side)); flush(WRITER_SLEEPS(side)); flush(READ(1 - side)); flush(READER_SLEEPS(1 - side))
    }
}

active proctype store_buffers() {
end:
    do
    :: d_step { buffered[0] != NOTHING -> flush(0) }
    :: d_step { buffered[1] != NOTHING -> flush(1) }
    :: d_step { buffered[2] != NOTHING -> flush(2) }
    :: d_step { buffered[3] != NOTHING -> flush(3) }
    :: d_step { buffered[4] != NOTHING -> flush(4) }
    :: d_step { buffered[5] != NOTHING -> flush(5) }
    :: d_step { buffered[6] != NOTHING -> flush(6) }
    :: d_step { buffered[7] != NOTHING -> flush(7) }
    od
}

/* ---- proto/ring ---- */

#define ring_has_input(side) (memory[WRITTEN(1 - side)] != OWN(READ(1 - side)))
#define ring_has_room(side) (OWN(WRITTEN(side)) - memory[READ(side)] != SIZE)

/* Includes send_wakeup, which the callers of ring_read and ring_write call next. */
inline take_wakeup_request(side, flag) {
    claimed = memory[flag];
    if
    :: claimed -> d_step { fence(side); claimed = memory[flag]; memory[flag] = 0 }
    :: else
    fi;
    if
    :: claimed -> d_step { wakeup[1 - side] = true; claimed = false }
    :: else
    fi
}

inline ring_read(side) {
    atomic {
        held = memory[WRITTEN(1 - side)] - OWN(READ(1 - side));
        if /* the caller's buffer may be smaller */
        :: moved = held
        :: held > 1 -> moved = 1
        fi
    }
    if
    :: moved ->
        atomic {
            store(READ(1 - side), OWN(READ(1 - side)) + moved);
            unread = unread - moved;
            if
            :: LACKS(fence_in_ring_read)
            :: else -> fence(side)
            fi
        }
        if
        :: d_step { held - moved <= SIZE / 2 -> held = 0 } take_wakeup_request(side, WRITER_SLEEPS(1 - side))
        :: else
        fi
    :: else
    fi;
    held = 0
}

inline ring_write(side) {
    atomic {
        moved = SIZE - (OWN(WRITTEN(side)) - memory[READ(side)]);
        moved = (moved < unsent -> moved : unsent);
        if /* one small frame */
        :: skip
        :: moved > 1 -> moved = 1
        fi
    }
    if
    :: moved ->
        atomic {
            store(WRITTEN(side), OWN(WRITTEN(side)) + moved);
            unsent = unsent - moved;
            if
            :: LACKS(fence_in_ring_write)
            :: else -> fence(side)
            fi
        }
        take_wakeup_request(side, READER_SLEEPS(side))
    :: else
    fi
}

inline ring_request_wakeup(side, flag) {
    atomic {
        store(flag, 1);
        if
        :: LACKS(fence_in_ring_request_wakeup)
        :: else -> fence(side)
        fi
    }
}

inline ring_cancel_wakeup(flag) {
    d_step {
        if
        :: OWN(flag) -> store(flag, 0)
        :: else
        fi
    }
}

/* ---- client/lib ---- */

#define is_ready (ring_has_input(CLIENT) || (unsent && ring_has_room(CLIENT)))

inline shm_arm() {
    ring_request_wakeup(CLIENT, READER_SLEEPS(DAEMON));
    if
    :: unsent -> ring_request_wakeup(CLIENT, WRITER_SLEEPS(CLIENT))
    :: else
    fi;
    d_step {
        if
        :: LACKS(recheck_in_shm_arm) -> ready = false
        :: else -> ready = is_ready
        fi
    }
}

inline shm_read() {
    do
    ::  if
        :: has_event_loop -> ring_request_wakeup(CLIENT, READER_SLEEPS(DAEMON))
        :: else
        fi;
        ring_read(CLIENT);
        if
        :: d_step { !moved && wakeup[CLIENT] -> wakeup[CLIENT] = false } /* shm_drain_wakeups */
        :: else -> break
        fi
    od;
    moved = 0
}

inline transport_wait() {
    if /* shm_spin, if the spin budget allows, and its last check */
    :: ring_cancel_wakeup(READER_SLEEPS(DAEMON)); ready = is_ready
    :: skip
    fi;
    if
    :: !ready -> shm_arm()
    :: else
    fi;
    if
    :: !ready -> wakeup[CLIENT] -> wakeup[CLIENT] = false /* sleep_on_socket, shm_drain_wakeups */
    :: else -> ready = false
    fi
}

/* Includes the poll(2) in the program's own event loop. */
inline transport_arm() {
    wakeup[CLIENT] = false;
    shm_arm();
    d_step { ready || wakeup[CLIENT] -> ready = false }
}

/* run_loop, in session/io.c */
proctype client(byte unsent, unread; bool has_event_loop) {
    byte held, moved;
    bool claimed, ready;
    do
    ::  do
        :: ring_write(CLIENT);
            if
            :: moved && unsent
            :: else -> moved = 0; break
            fi
        od;
        if
        :: !unsent && !unread -> break
        :: (unsent || unread) && has_event_loop -> transport_arm()
        :: else -> transport_wait()
        fi;
        shm_read()
    od
}

/* ---- daemon/connection ---- */

/* The lock's next holder sees this holder's stores. The real client may not see them yet, and nothing needs it to. */
inline unlock_poller() {
    d_step { flush(READER_SLEEPS(CLIENT)); poller_is_locked = false }
}

inline ring_poller_watch() {
    atomic {
        !poller_is_locked -> poller_is_locked = true;
        if
        :: ring_cancel_wakeup(READER_SLEEPS(CLIENT)); goes_idle = true
        :: goes_idle = false /* the poller is full, out of spin budget, stalled, or has no idle worker */
        fi;
        is_watched = goes_idle
    }
    unlock_poller()
}

inline arm_input() {
    if
    :: ring_poller_watch()
    :: goes_idle = false /* the ring is not busy */
    fi;
    if
    :: !goes_idle ->
        ring_request_wakeup(DAEMON, READER_SLEEPS(CLIENT));
        d_step {
            if
            :: LACKS(recheck_in_arm_input) -> goes_idle = true
            :: else -> goes_idle = !ring_has_input(DAEMON)
            fi
        }
    :: else
    fi
}

inline channel_prepare_idle() {
    goes_idle = true;
    if
    :: unsent ->
        ring_request_wakeup(DAEMON, WRITER_SLEEPS(DAEMON));
        d_step {
            if
            :: LACKS(recheck_in_channel_prepare_idle)
            :: else -> goes_idle = !ring_has_room(DAEMON)
            fi
        }
    :: else
    fi;
    if
    :: goes_idle -> arm_input()
    :: else
    fi
}

/* run_round, in connection_actor.c */
proctype connection(byte unsent, unread) {
    byte held, moved;
    bool claimed, goes_idle;
    do
    ::  wakeup[DAEMON] = false; /* outbound_take_mail, channel_drain_wakeups */
        do /* inbound_read */
        :: ring_has_input(DAEMON) -> ring_read(DAEMON); moved = 0
        :: else -> break
        od;
        do /* outbound_flush */
        :: ring_write(DAEMON);
            if
            :: moved && unsent
            :: else -> moved = 0; break
            fi
        od;
        channel_prepare_idle();
        if
        :: !unsent && !unread -> break
        :: else -> d_step { !goes_idle || wakeup[DAEMON] -> goes_idle = false } /* outbound_go_idle */
        fi
    od
}

/* poll_ring, called by poll_all or on_monitor. A poll that finds nothing and keeps watching changes no state. */
active proctype ring_poller() {
    bool found;
end:
    do
    :: d_step { is_watched && !poller_is_locked -> poller_is_locked = true }
        if
        :: ring_has_input(DAEMON) -> found = true
        :: skip -> /* is_last_poll */
            if
            :: LACKS(wakeup_request_before_the_last_poll_in_poll_ring) ->
                found = ring_has_input(DAEMON);
                ring_request_wakeup(DAEMON, READER_SLEEPS(CLIENT))
            :: else ->
                ring_request_wakeup(DAEMON, READER_SLEEPS(CLIENT));
                found = ring_has_input(DAEMON)
            fi
        fi;
        atomic {
            is_watched = false;
            if
            :: found -> wakeup[DAEMON] = true; found = false
            :: else
            fi;
            unlock_poller()
        }
    od
}

init {
    byte up, down;
    atomic {
        if
        :: up = SIZE + 1
        :: down = SIZE + 1
        :: up = 1; down = 1
        fi;
        if
        :: run client(up, down, false)
        :: run client(up, down, true)
        fi;
        run connection(down, up)
    }
}
