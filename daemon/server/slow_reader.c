#include "daemon/server/slow_reader.h"

#include "daemon/actor/broker.h"

#include <inttypes.h>

#define STALL_TIME SECOND

static void ring(struct timer *timer, uint64_t now) {
    (void)now;
    struct stall *stall = container_of(timer, struct stall, timer);
    relaxed_store(&stall->has_rung, true);
    actor_wake(stall->client);
}

void stall_init(struct stall *stall, struct actor *client) {
    *stall = (struct stall){.timer.on_expiry = ring, .client = client};
}

void stall_deinit(struct stall *stall) {
    if (stall->is_set)
        timer_cancel(&stall->client->broker->timers, &stall->timer);
}

static bool log_if_half_full(struct actor *client) {
    struct broker *broker = client->broker;
    lock_acquire(&client->lock);
    size_t queued = client->mailbox.used;
    lock_release(&client->lock);
    if (queued < broker->limits.mailbox_size / 2)
        return false;
    log_rate_limited(&broker->error_log,
                     "%s of uid %" PRIu32 " has stopped reading, with %zu bytes queued for it"
                     " (limit mailbox_size, %" PRIu64 " bytes)",
                     actor_title(client).text, client->identity.uid, queued, broker->limits.mailbox_size);
    return true;
}

void stall_observe(struct stall *stall, const struct output *output) {
    bool has_moved = output->written != stall->written;
    if (stall->is_set && !relaxed_load(&stall->has_rung))
        return;
    if (has_moved)
        stall->is_logged = false;
    else if (stall->is_set && !stall->is_logged)
        stall->is_logged = log_if_half_full(stall->client);
    if (stall->is_logged)
        return;
    relaxed_store(&stall->has_rung, false);
    stall->is_set = true;
    stall->written = output->written;
    timer_arm(&stall->client->broker->timers, &stall->timer, clock_now() + STALL_TIME);
}
