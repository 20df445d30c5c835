/* A connected client. It is an actor like any other, whose turn reads frames and writes its mail. The turn
 * is an errand: the loop runs it when the socket is ready, and a worker when it has posted to the client.
 * So one thread at a time is in here, and nothing needs a lock of its own. */
#pragma once

#include "daemon/server/flow.h"
#include "daemon/server/output.h"
#include "daemon/server/pending_replies.h"
#include "daemon/server/slow_reader.h"
#include "daemon/service/client.h"

struct connection {
    struct client client;
    struct event_loop *loop;
    struct channel channel;
    struct timer hello_timer; /* ends the connection if no hello comes in time */
    bool awaits_hello;

    struct buffer input;
    size_t input_start; /* of the first frame that has not been handled */
    size_t reserved;    /* the size of that frame, if a share has been charged for the whole of it */
    size_t unwanted;    /* bytes still to be passed over, of a frame that was refused by its head */
    uint64_t promised_message_size; /* at hello; a reload may have lowered the limit since */
    uint64_t posts;                 /* frames of that kind so far */
    struct flow flow;

    struct output output;
    struct request *lender; /* a result whose value is on loan to the output */
    struct owed owed;
    struct stall stall;
    size_t unread_answers; /* bytes that its own frames have put in the output... */
    uint64_t answers_end;  /* ...until this much is written */

    size_t booked;    /* in the account */
    size_t allowance; /* in its share, from the start */
    bool is_leaving;  /* the peer has hung up: what it sent is read whatever the flow control says */
    bool is_over;     /* nothing more is read */
    atomic_bool hello_is_late, is_dismissed; /* raised by the loop, before a poke */
};

static inline struct connection *connection_of(struct actor *actor) {
    return container_of(actor, struct connection, client.actor);
}

/* Brings the account up to date with its buffers. */
void connection_book(struct connection *connection);

/* On the loop. Takes the socket; the connection frees itself when it ends. */
void connection_start(struct event_loop *loop, int socket);

/* With the registry held. Tells the client that the daemon is stopping, and has its connection end. */
void connection_dismiss(struct connection *connection);
