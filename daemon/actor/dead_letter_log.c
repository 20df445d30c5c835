#include "daemon/actor/dead_letter_log.h"

#include "proto/list.h"
#include "proto/units.h"

#include <inttypes.h>

enum { BURST = 20, LINES_PER_SECOND = 2 };

static void log_unlogged(struct dead_letter_log *log) {
    uint64_t count = atomic_exchange(&log->unlogged, 0);
    if (count)
        log_warning("%" PRIu64 " dead letter%s more, too many to log one by one; see `isoport events`", count,
                    plural(count));
}

static void on_timer(struct timer *timer, uint64_t now) {
    (void)now;
    log_unlogged(container_of(timer, struct dead_letter_log, timer));
}

void dead_letter_log_init(struct dead_letter_log *log, struct timer_queue *timers) {
    *log = (struct dead_letter_log){.timers = timers, .timer.on_expiry = on_timer};
}

void dead_letter_log_deinit(struct dead_letter_log *log) {
    timer_cancel(log->timers, &log->timer);
    log_unlogged(log);
}

void dead_letter_log_add(struct dead_letter_log *log, size_t count, const char *receiver, bool was_delivered,
                         const char *cause) {
    if (log_limiter_allows(&log->limiter, BURST, LINES_PER_SECOND))
        log_warning("%zu dead letter%s, %s %s: %s", count, plural(count),
                    was_delivered ? "unfinished by" : "undelivered to", receiver, cause);
    else if (!relaxed_add(&log->unlogged, count))
        timer_arm(log->timers, &log->timer, clock_now() + SECOND);
}
