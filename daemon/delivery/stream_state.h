/* What a call has if its caller takes parts: the parts that wait, and the counts of the window. It begins and
 * ends with its call. stream.h has the operations that runtimes and connections use. */
#pragma once

#include "daemon/actor/actor.h"

struct request;

/* Costs are sums of part_cost. */
struct stream {
    struct mail mail; /* in the reader's mailbox, or in no list */
    struct request *call;
    struct actor *reader; /* the call's owner */
    bool has_own_timeout;

    /* For the reader's runner. */
    bool is_read_by_handler; /* a runtime sets this if a stop would have to wait for the code that reads */
    struct list reader_link; /* in the reader's `streams` */

    /* Under the reader's lock. */
    bool callee_waits; /* for room */
    struct list parts;
    size_t queued_cost; /* of `parts` */
    size_t unread_cost; /* of those, and of the parts that the reader has taken and not reported as read */
    size_t read_cost;   /* of the parts that have been read since the callee was last told */

    /* For the callee's runner. */
    bool has_emitted;
    struct list emitters; /* its requests that wait for room */
};

/* For the reader's runner, with a call that has not begun. Returns NULL if out of memory. */
struct stream *stream_new(struct actor *reader, struct request *call, bool has_own_timeout);

/* For the reader's runner, once the call has ended: frees the unread parts, and refunds the reader. The
 * struct is freed with the call. */
void stream_drop_parts(struct stream *stream);

/* With the reader's lock held: sets `queued_cost`, and charges the reader for it. */
void stream_set_queued_cost(struct stream *stream, size_t cost);

/* With the reader's lock held: queues the stream as MAIL_PARTS, unless it is queued already. */
void stream_announce_and_unlock(struct stream *stream);
