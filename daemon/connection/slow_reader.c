#include "daemon/connection/slow_reader.h"

#include <inttypes.h>

#define CHECK_INTERVAL SECOND

static void on_timer(struct timer *timer, uint64_t now) {
    (void)now;
    struct slow_reader *reader = container_of(timer, struct slow_reader, timer);
    relaxed_store(&reader->has_expired, true);
    actor_wake(reader->client);
}

void slow_reader_init(struct slow_reader *reader, struct actor *client) {
    *reader = (struct slow_reader){.timer.on_expiry = on_timer, .client = client};
}

void slow_reader_deinit(struct slow_reader *reader) {
    if (reader->is_armed)
        timer_cancel(&reader->client->broker->timers, &reader->timer);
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

void slow_reader_check(struct slow_reader *reader, uint64_t progress) {
    bool has_progressed = progress != reader->progress;
    if (reader->is_armed && !relaxed_load(&reader->has_expired))
        return;
    if (has_progressed)
        reader->is_logged = false;
    else if (reader->is_armed && !reader->is_logged)
        reader->is_logged = log_if_half_full(reader->client);
    if (reader->is_logged)
        return;
    relaxed_store(&reader->has_expired, false);
    reader->is_armed = true;
    reader->progress = progress;
    timer_arm(&reader->client->broker->timers, &reader->timer, clock_now() + CHECK_INTERVAL);
}
