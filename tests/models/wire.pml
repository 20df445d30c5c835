/* From a byte in a client's socket, be it a frame or a bell, to the round of the connection that reads it. The
 * socket is watched by edge, so a byte that is left behind gives no second event. It mirrors daemon/server/wire.c and
 * run_round in connection.c. The flag is lowered by an atomic exchange, so no store buffer is modelled. */
#include "flaws.inc"

#define BYTES 3

byte in_socket;
bool edge;                    /* epoll's */
bool has_input;               /* struct wire's */
bool scheduled = true, poked; /* under the handler's lock */

active proctype client() {
    byte sent;
    for (sent : 1 .. BYTES) {
        d_step { in_socket++; edge = true }
    }
}

active proctype on_ready() {
end:
    do
    :: d_step { edge -> edge = false }
        has_input = true;
        d_step { poked = true; scheduled = true } /* handler_poke */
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

inline wire_read() {
    got = 0;
    if
    :: has_input ->
        if
        :: LACKS(flag_lowered_before_the_attempt_in_wire_read) -> recv(); has_input = false
        :: else -> has_input = false; recv()
        fi;
        if
        :: got -> has_input = true
        :: else
        fi
    :: else
    fi
}

active proctype run_round() {
    byte got, unread = BYTES;
    do
    :: unread ->
        poked = false; /* outbound_take_mail */
        do             /* inbound_serve */
        :: wire_read();
            unread = unread - got;
            if
            :: got
            :: else -> break
            fi
        od;
        atomic { /* outbound_rest */
            if
            :: LACKS(look_for_a_poke_in_handler_take) -> scheduled = false
            :: else -> scheduled = poked
            fi
        }
        scheduled || !unread
    :: else -> break
    od
}
