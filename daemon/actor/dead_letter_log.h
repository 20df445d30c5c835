/* Writes dead letters to the daemon's log, at a bounded rate. Those that get no line of their own are added
 * up and logged a little later, so the numbers in the log add up to all dead letters. Any thread may call
 * these. */
#pragma once

#include "daemon/base/log.h"
#include "daemon/sched/timer.h"

struct dead_letter_log {
    struct log_limiter limiter;
    _Atomic uint64_t unlogged; /* dead letters that no line has counted yet */
    struct timer_queue *timers;
    struct timer timer; /* logs `unlogged` */
};

void dead_letter_log_init(struct dead_letter_log *log, struct timer_queue *timers);

/* Logs what is still unlogged. */
void dead_letter_log_deinit(struct dead_letter_log *log);

/* Logs that `count` posts to `receiver` have become dead letters.  */
void dead_letter_log_add(struct dead_letter_log *log, size_t count, const char *receiver, bool was_delivered,
                         const char *cause);
