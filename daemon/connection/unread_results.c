#include "daemon/connection/unread_results.h"

#include "daemon/connection/connection.h"

#include <sys/param.h>

enum {
    MEMORY_SHARE = 8,            /* all clients' unread results together get an eighth of the limit memory */
    SHARE_ALLOWANCE = 64 << 10,  /* what a client may leave unread while that share is used up */
    MINIMUM_ALLOWANCE = 4 << 10, /* what it may leave unread while its account is full */
};

static void count(struct connection *connection, size_t size) {
    struct unread_results *unread = &connection->unread_results;
    if (size != unread->counted)
        relaxed_add(&connection->loop->unread_result_bytes, size - unread->counted);
    unread->counted = size;
}

static bool is_memory_short(struct connection *connection, size_t size) {
    struct actor *actor = &connection->client.actor;
    uint64_t share = actor->broker->limits.memory / MEMORY_SHARE;
    if (size >= SHARE_ALLOWANCE && relaxed_load(&connection->loop->unread_result_bytes) >= share)
        return true;
    /* The daemon's limit is tested first, since asking the account could have a larger holder ended. */
    return size >= MINIMUM_ALLOWANCE && (!daemon_has_room(&actor->broker->account, MINIMUM_ALLOWANCE) ||
                                         !account_has_room(actor->account, MINIMUM_ALLOWANCE));
}

/* For a connection whose channel is full. */
static bool must_pause(struct connection *connection) {
    struct actor *actor = &connection->client.actor;
    struct unread_results *unread = &connection->unread_results;
    const struct output *output = &connection->output;
    uint64_t unwritten =
        output->is_discarded || output->written >= unread->end ? 0 : unread->end - output->written;
    unread->in_output = (size_t)MIN(unread->in_output, unwritten);
    lock_acquire(&actor->lock);
    size_t size = unread->in_output + actor->mailbox.result_bytes;
    size_t with_deliveries = output->bytes.size + actor->mailbox.used;
    lock_release(&actor->lock);
    count(connection, size);
    if (with_deliveries / 2 >= actor->broker->limits.mailbox_size)
        return true;
    if (!is_memory_short(connection, size))
        return false;
    if (!unread->pauses_reading)
        log_rate_limited(
            &actor->broker->crowding_log,
            "%s leaves %zu bytes of results unread while memory is short, so the daemon reads nothing "
            "from it until it catches up",
            actor_title(actor).text, size);
    return true;
}

bool unread_results_update(struct connection *connection) {
    struct unread_results *unread = &connection->unread_results;
    bool was_paused = unread->pauses_reading;
    if (!connection->channel.is_full)
        count(connection, 0);
    unread->pauses_reading = connection->channel.is_full && must_pause(connection);
    return was_paused && !unread->pauses_reading;
}

void unread_results_deinit(struct connection *connection) {
    count(connection, 0);
}
