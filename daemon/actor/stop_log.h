/* The last line of the daemon's log, which says what its stop has lost or refused. */
#pragma once

#include <stdint.h>

struct broker;

/* The broker's counts of what can go wrong for a message. */
struct loss_counts {
    uint64_t dead_letters;
    uint64_t closed_calls; /* calls that ended with ISO_E_CLOSED */
    uint64_t refusals;
};

/* Records the counts at the start of the stop. */
void stop_log_begin(struct broker *broker);

/* Call this when nothing more will be finished. It logs nothing if no stop has begun, or if the stop has lost
 * and refused nothing. With $ISOPORT_LOG_TOTALS set, it logs after every stop. */
void stop_log_end(struct broker *broker);

/* In place of stop_log_end and dead_letter_log_deinit, for a daemon that exits while workers are still busy.
 * The posts that are not finished by now are logged as dead letters. */
void stop_log_end_early(struct broker *broker);
