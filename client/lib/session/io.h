/* The loop in which every API call blocks. Whatever it waits for, the loop both writes queued frames and
 * reads incoming ones, so that the client and the daemon never both block in a write. */
#pragma once

#include "client/lib/session/client.h"

typedef bool io_condition(const iso_client *client);

/* When a wait ends. A deadline that only guards against a frozen daemon is extendable: it moves on whenever
 * the daemon says that this client's posts wait for a slow receiver. */
struct wait_limit {
    int64_t deadline;
    bool is_extendable;
};

static inline struct wait_limit fixed_limit(int64_t deadline) {
    return (struct wait_limit){deadline, false};
}

/* The limit for a frame that has no timeout of its own. */
static inline struct wait_limit io_default_limit(const iso_client *client) {
    return (struct wait_limit){deadline_after(client->info.send_timeout_ms, DAEMON_TIMEOUT_MS), true};
}

/* Writes as much queued output as the transport takes, without waiting. An error drops the connection. */
void io_write(iso_client *client);

/* Runs the loop until `is_done`, and returns 0 or an error. For ISO_E_TIMEOUT the caller sets the last error.
 * On return, the output borrows no memory. */
int io_wait_until(iso_client *client, io_condition *is_done, struct wait_limit limit);

/* Reads and dispatches all that has arrived, without waiting. Returns 0 or an error. */
int io_read_available(iso_client *client);

/* Calls streams_take, and sends what the daemon must know at once. */
iso_message *io_take_from_stream(iso_client *client, struct ticket_slot *stream);

/* Sets and returns the error for a daemon that did not do `what` in time. */
int io_fail_daemon_timeout(iso_client *client, const char *what);

/* Waits until all that is queued has been written. */
int io_drain(iso_client *client, struct wait_limit limit);

/* Waits for the result of frame `id`, and passes it to io_return_result. */
int io_wait_for_result(iso_client *client, uint64_t id, struct wait_limit limit, iso_message **out);

/* Waits for the result of frame `id`, however long the daemon takes over it, and passes it to
 * io_return_result. From `first_ping` on, it makes round trips, and times out if the daemon is frozen. */
int io_wait_for_slow_result(iso_client *client, uint64_t id, int64_t first_ping, iso_message **out);

/* Completes a function that gives a ticket. If `status` is 0, the ticket's frame is queued: this writes
 * the frame and sets `*out`. On any error it removes the ticket. */
int io_send_ticket(iso_client *client, iso_ticket ticket, int status, int64_t deadline, iso_ticket *out);

/* Makes a failed result the last error. Any other result goes to `*out`, or is freed if `out` is NULL. */
int io_return_result(iso_client *client, iso_message *result, iso_message **out);

/* Queues a request that tells the daemon to hold deliveries back, or to resume them. */
bool io_queue_throttle(iso_client *client, uint64_t id, bool on);

/* Turns the throttle on when the inbox holds `mailbox_size`, and off at half of that. During a gap, the
 * restore controls the throttle instead. */
void io_update_throttle(iso_client *client);

/* For a client that is not connected: makes a reconnect attempt if one is due, and waits briefly for it.
 * Returns 0 if the session is restored, and otherwise the reason why the client cannot be used. */
int io_try_reconnect(iso_client *client);

/* Waits until a client whose connection was lost has its session again. Returns false if it does not
 * reconnect, if a daemon denies it, or if the deadline passes. The caller then sets the last error. */
bool io_wait_for_reconnect(iso_client *client, int64_t deadline);

/* Checks that the client is connected and the timeout valid. Every API call does this before it sends. */
static inline int io_check_ready(iso_client *client, int timeout_ms) {
    if (connection_is_inherited(client->connection) || client->connection_error.code ||
        client->reconnect.phase) {
        int status = io_try_reconnect(client);
        if (status)
            return status;
    }
    if (timeout_ms < ISO_DEFAULT)
        return client_fail(client, ISO_E_INVALID,
                           "%d is not a timeout; give milliseconds, ISO_DEFAULT or ISO_FOREVER", timeout_ms);
    return 0;
}

static inline bool io_has_unsent(const iso_client *client) {
    return !client->connection_error.code &&
           (!output_is_empty(&client->output) || connection_has_unsent_reports(client->connection));
}

/* Drains the output if it holds a whole batch. Calling this before each frame is queued bounds the output. */
static inline int io_write_full_batch(iso_client *client, struct wait_limit limit) {
    return client->output.bytes.size < OUTPUT_BATCH_SIZE ? 0 : io_drain(client, limit);
}
