/* The frames that tell the daemon which deliveries the program has finished or failed, until they are
 * written. Consecutive numbers share one frame. The connection's lock guards all of this. */
#pragma once

#include "client/lib/transport/deadline.h"
#include "proto/buffer.h"

enum {
    REPORT_PERIOD_NS = 10000000,
    UNBATCHED_PER_PERIOD = 8, /* so a handler that takes more than about a millisecond is never batched */
    REPLY_BATCH_SIZE = 16 * 1024,
};

struct report_queue {
    struct buffer frames; /* the first may be partly written */
    uint64_t first, end;  /* a range of finished deliveries that is not in `frames` yet */
    uint64_t period_end;
    unsigned unbatched_left; /* in this period */
};

/* Returns false if out of memory. */
bool reports_init(struct report_queue *queue);
void reports_deinit(struct report_queue *queue);

/* These four return false if there was no memory for a frame, which is then lost. */

/* Moves the range into `frames`. */
bool reports_close_range(struct report_queue *queue);

static inline bool reports_add_finished(struct report_queue *queue, uint64_t number) {
    bool is_whole = true;
    if (number != queue->end) {
        is_whole = reports_close_range(queue);
        queue->first = number;
    }
    queue->end = number + 1;
    return is_whole;
}

bool reports_add_failed(struct report_queue *queue, uint64_t number, const char *text);
bool reports_add_reply(struct report_queue *queue, uint64_t number, const void *value, size_t size);

/* Counts one finished delivery. Returns true if they come so fast that writing each would slow the stream. */
static inline bool reports_are_dense(struct report_queue *queue) {
    uint64_t now = nanoseconds_now_coarse();
    if (now >= queue->period_end) {
        queue->period_end = now + REPORT_PERIOD_NS;
        queue->unbatched_left = UNBATCHED_PER_PERIOD;
    }
    if (!queue->unbatched_left)
        return true;
    queue->unbatched_left--;
    return false;
}
