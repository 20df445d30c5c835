/* Whether to poll a ring or to sleep. Polling saves a wake-up, which costs tens of microseconds; but when
 * traffic is sparse it only burns a processor, and when others want that processor, each yield gives away a
 * whole time slice. So polling has to pay its way: it earns for each wake-up that it saves and is charged
 * for the time that it takes. When the credit runs out it is suspended, for longer each time.
 * Times are monotonic nanoseconds. A zeroed one is ready. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum {
    PATIENCE_LIMIT = 150000, /* the longest poll */
    PATIENCE_DENSE = 250000, /* traffic with longer gaps is not worth a try */
};

struct patience {
    int64_t credit; /* beyond what every try starts with */
    uint64_t suspension, suspended_until;
};

static inline bool patience_allows(const struct patience *patience, uint64_t now) {
    return now >= patience->suspended_until;
}

/* After polling from `began` until `now`. */
void patience_settle(struct patience *patience, uint64_t began, uint64_t now, bool saved_a_wake_up);
