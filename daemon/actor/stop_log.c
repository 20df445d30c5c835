#include "daemon/actor/stop_log.h"

#include "daemon/actor/broker.h"
#include "proto/units.h"

#include <inttypes.h>
#include <stdlib.h>

static struct loss_counts count_losses(struct broker *broker) {
    uint64_t counters[COUNTER_COUNT];
    counters_sum(counters);
    return (struct loss_counts){relaxed_load(&broker->dead_letters), counters[COUNTER_OUTCOME - ISO_E_CLOSED],
                                relaxed_load(&broker->refused)};
}

void stop_log_begin(struct broker *broker) {
    broker->stop.losses_before = count_losses(broker);
}

static void log_totals(struct broker *broker, struct post_counts posts) {
    if (!broker_is_stopping(broker))
        return;
    struct loss_counts before = broker->stop.losses_before, now = count_losses(broker);
    uint64_t dead_letters = posts.dead_letters - before.dead_letters,
             calls = now.closed_calls - before.closed_calls, refusals = now.refusals - before.refusals;
    if (!dead_letters && !calls && !refusals && !getenv("ISOPORT_LOG_TOTALS"))
        return;
    uint64_t counters[COUNTER_COUNT];
    counters_sum(counters);
    if (counters[COUNTER_UNREAD_VALUES] && getenv("ISOPORT_LOG_TOTALS"))
        log_notice("retained values left unread since the start: %" PRIu64, counters[COUNTER_UNREAD_VALUES]);
    log_warning("stopped with %" PRIu64 " post%s unfinished, %" PRIu64 " call%s unanswered and %" PRIu64
                " send%s refused; since the start: accepted %" PRIu64 ", finished %" PRIu64
                ", dead letters %" PRIu64,
                dead_letters, plural(dead_letters), calls, plural(calls), refusals, plural(refusals),
                posts.accepted, posts.finished, posts.dead_letters);
}

void stop_log_end(struct broker *broker) {
    log_totals(broker, broker_post_counts(broker));
}

void stop_log_end_early(struct broker *broker) {
    struct post_counts posts = broker_post_counts(broker);
    if (posts.accepted > posts.finished + posts.dead_letters) {
        dead_letter_log_add(&broker->dead_letter_log, posts.accepted - posts.finished - posts.dead_letters,
                            "isolates that were still running", true, "the daemon had to exit");
        posts.dead_letters = posts.accepted - posts.finished;
    }
    dead_letter_log_deinit(&broker->dead_letter_log);
    log_totals(broker, posts);
}
