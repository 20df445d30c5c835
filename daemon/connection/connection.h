/* The state of a client's connection. A connection is an actor (connection_actor.h), so only one thread at a
 * time uses these fields. Other threads only add to `feed`, or set the atomic flags and then call
 * actor_wake. */
#pragma once

#include "daemon/connection/descriptors/frame_batch.h"
#include "daemon/connection/feed.h"
#include "daemon/connection/flow.h"
#include "daemon/connection/output.h"
#include "daemon/connection/pending_replies.h"
#include "daemon/connection/slow_reader.h"
#include "daemon/connection/stopping.h"
#include "daemon/connection/unfinished.h"
#include "daemon/connection/unread_results.h"
#include "daemon/service/client.h"

/* The posts of a stream have the same frame up to their names, so the latest of those is kept. */
struct post_header {
    uint64_t to; /* 0 until there has been one */
    struct identity sender;
    size_t size;
    uint8_t bytes[48];
};

struct connection {
    struct client client;
    struct event_loop *loop;
    struct channel channel;
    struct timer hello_timer; /* ends the connection if no hello comes in time */
    struct list reserve_link; /* in the event loop's `on_reserve`; under the registry */
    bool has_used_reserve;    /* it was accepted on a reserved descriptor (reserve.h) */
    bool awaits_hello;
    bool sends_reports;       /* the client says which deliveries it has finished (reports.h) */
    bool reports_starts;      /* it also says when it starts each call */
    bool has_read_all;        /* the client has hung up, and every frame that it wrote has been handled */
    bool accepts_descriptors; /* set at hello, before the client has a port or a call */

    struct buffer input;
    uint64_t bytes_read;  /* into `input`, since the connection began */
    size_t input_start;   /* the offset of the first frame that has not been handled */
    size_t prepaid;       /* that frame's size, if it was charged in full before it had all arrived; or 0 */
    size_t bytes_to_skip; /* what is left of a frame that was refused before it had all arrived */
    uint64_t announced_message_size; /* at hello; a new configuration may have lowered the limit since */
    uint64_t post_count;       /* post frames so far; an error names a post without an id by its ordinal */
    struct frame_batch *batch; /* NULL unless the next frame has descriptors */
    struct flow flow;

    struct feed feed;
    struct output output;
    struct post_header last_header;
    struct request *zero_copy_result; /* NULL, or the request whose value `output.zero_copy` points to */
    uint64_t delivery_count, written_count; /* the deliveries that have gone into the output, and out of it */
    uint64_t valueless_count; /* the deliveries up to this number are kept without their values */
    struct unfinished unfinished;
    struct pending_replies pending_replies;
    struct table calls_by_id; /* some of the client's own calls (streams.c) */
    struct slow_reader slow_reader;
    struct unread_results unread_results;

    size_t charged; /* to the account, for the buffers, the unfinished deliveries and the pending replies */
    size_t charged_shared;     /* to the quota, for the blobs of the unfinished deliveries */
    size_t base_charge;        /* to the quota, for as long as the client is connected; 0 without a quota */
    bool ignores_flow_control; /* it is about to end, so the rest of its input is read at once */
    bool is_closing;           /* nothing more is read, and this turn is the last */
    atomic_bool has_lost_reserve, hello_timed_out;
    struct stopping stopping;
};

static inline struct connection *connection_of(struct actor *actor) {
    return container_of(actor, struct connection, client.actor);
}

/* Charges or refunds the account for changes in what `charged` covers. */
void connection_update_charge(struct connection *connection);

/* Moves the input that has not been handled to the front of its buffer. */
void connection_compact_input(struct connection *connection);

/* Reports a fatal error to the client and the log, and marks the connection as closing. */
void connection_fail(struct connection *connection, const struct fault *fault);
