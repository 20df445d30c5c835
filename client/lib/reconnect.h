/* Brings back a client that has lost its connection, if its options ask for that.
 *
 * No thread does this: it moves on whenever the program uses the client. Each attempt has a link of its own,
 * so a call from before the gap can never be answered on the new connection. On that link go three rounds of
 * requests, each sent whole: the greeting, the ports, and then the names and watches. An attempt has no time
 * limit, since a daemon that dies hangs up, and one that is slow would be as slow for the next. */
#pragma once

#include "client/lib/holdings.h"
#include "client/lib/inbox.h"
#include "proto/buffer.h"
#include "proto/fault.h"

enum gap_phase { GAP_NONE, GAP_WAITING, GAP_GREETING, GAP_OPENING, GAP_CLAIMING };

struct reconnect {
    bool enabled;
    struct holdings holdings;

    enum gap_phase phase;
    struct fault cause;   /* of the gap */
    struct fault refusal; /* of the latest attempt that reached a daemon; its code may be 0 */
    int64_t lost_at, attempted_at, next_attempt, restored_at;
    int back_off_ms;
    uint64_t unconfirmed_posts;

    uint64_t first_serial, asked, answered; /* the requests of this round */
    struct buffer subjects;                 /* of each: a pointer to its port or claim */
    struct inbox early;                     /* deliveries that came before the last answer */
    size_t unreceived;                      /* ISO_RECONNECTED messages in the inbox */
};

void reconnect_deinit(struct reconnect *reconnect);

/* If the connection has been lost since the last time: ends what was in flight, and plans the next attempt.
 */
void reconnect_note_loss(iso_client *client);

/* Without a connection: sleeps until an attempt makes one, or is false at the deadline. */
bool reconnect_wait(iso_client *client, int64_t deadline);

/* For a send: makes an attempt if one is due, and gives it a moment. True if the client is restored. */
bool reconnect_try(iso_client *client);

/* Gives up an attempt that is under way, so that the holdings may change. */
void reconnect_interrupt(iso_client *client);

/* Takes a result that came during an attempt. */
void reconnect_take_result(iso_client *client, iso_message *result);

/* Puts a post or a call where it belongs. */
void reconnect_take_delivery(iso_client *client, iso_message *delivery);

/* The id that a port has now, for a program that may not have received the news yet. */
iso_port reconnect_current_port(const iso_client *client, iso_port port);
