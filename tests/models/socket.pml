/* From a byte in a client's socket, which is part of a frame or a wake-up, to the round of the connection that reads
 * it. The socket is edge-triggered, so a byte that is left unread causes no second event. This mirrors
 * daemon/connection/transport/channel.c, and run_round in connection_actor.c. read_socket clears its flag with an atomic exchange,
 * so no store buffer is modelled. */
#include "flaws.inc"

#define BYTES 3

byte in_socket;
bool edge;                           /* epoll has an event to report */
bool socket_has_input;               /* in struct channel */
bool scheduled = true, wake_pending; /* in struct actor, under its lock */

active proctype client() {
    byte sent;
    for (sent : 1 .. BYTES) {
        d_step { in_socket++; edge = true }
    }
}

active proctype on_socket_ready() {
end:
    do
    :: d_step { edge -> edge = false }
        socket_has_input = true;
        d_step { wake_pending = true; scheduled = true } /* actor_wake */
    od
}

inline recv() {
    atomic {
        if
        :: got = in_socket
        :: in_socket > 1 -> got = 1
        fi;
        in_socket = in_socket - got
    }
}

inline read_socket() {
    got = 0;
    if
    :: socket_has_input ->
        if
        :: LACKS(flag_cleared_before_recv_in_read_socket) -> recv(); socket_has_input = false
        :: else -> socket_has_input = false; recv()
        fi;
        if
        :: got -> socket_has_input = true
        :: else
        fi
    :: else
    fi
}

active proctype run_round() {
    byte got, unread = BYTES;
    do
    :: unread ->
        wake_pending = false; /* outbound_take_mail */
        do /* inbound_read */
        :: read_socket();
            unread = unread - got;
            if
            :: got
            :: else -> break
            fi
        od;
        atomic { /* outbound_go_idle */
            if
            :: LACKS(check_of_wake_pending_in_actor_take_mail) -> scheduled = false
            :: else -> scheduled = wake_pending
            fi
        }
        scheduled || !unread
    :: else -> break
    od
}
