/* iso_receive, and the functions for a program's own event loop. */
#include "client/lib/session/dispatch.h"
#include "client/lib/session/io.h"
#include "client/lib/session/reconnect.h"
#include "client/lib/session/served_calls.h"
#include "client/lib/session/streams.h"

#include <poll.h>

static bool has_message(const iso_client *client) {
    return client->inbox.first;
}

static void arm_poll_descriptor(iso_client *client) {
    transport_arm(&client->connection->transport, io_has_unsent(client));
}

enum { NO_DEADLINE_YET = -1 };

/* The first wait of an iso_receive sets `*known_deadline`, which later waits share. */
static int wait_for_message(iso_client *client, int timeout_ms, int64_t *known_deadline) {
    if (timeout_ms < ISO_DEFAULT)
        return io_check_ready(client, timeout_ms);
    if (*known_deadline == NO_DEADLINE_YET)
        *known_deadline = deadline_after(timeout_ms, 0);
    int64_t deadline = *known_deadline;
    int status = io_wait_until(client, has_message, fixed_limit(deadline));
    while (status == ISO_E_DISCONNECTED && client->reconnect.enabled) {
        if (has_message(client))
            return 0;
        status = reconnect_wait(client, deadline) ? io_wait_until(client, has_message, fixed_limit(deadline))
                                                  : ISO_E_TIMEOUT;
    }
    if (status != ISO_E_TIMEOUT)
        return status;
    arm_poll_descriptor(client);
    return client_fail(client, ISO_E_TIMEOUT, "no message came in time");
}

/* The daemon sends a worker no more jobs than its concurrency. So the end of a job may wait in a batch only
 * if the port's next job is here already. It may never wait if the queue has a timeout, since that next job
 * may hang. */
static bool has_next_job(iso_client *client, const iso_message *job) {
    if (!has_message(client))
        dispatch_next_frame(client); /* an error would recur in the next iso_receive */
    const iso_message *next = client->inbox.first;
    return next && next->job && next->port == job->port;
}

/* The daemon may give a call without a Start frame to another process once the connection is lost. */
static bool is_from_lost_connection(const iso_client *client, const iso_message *call) {
    return call->connection != client->connection || client->connection_error.code;
}

/* Returns once the frame is written, since the program may die at any moment after that. */
static int write_start(iso_client *client, uint64_t number) {
    if (!deliveries_queue_start(&client->output, number))
        return client_no_memory(client);
    int status = io_drain(client, io_default_limit(client));
    if (!status)
        client->deliveries.last_started = number;
    return status;
}

static bool needs_start_frame(const iso_client *client, const iso_message *call) {
    return client->reports_starts && !client->reads_ahead &&
           (is_from_lost_connection(client, call) || call->id != client->deliveries.last_started);
}

/* Reports the start of the call at the front of the inbox, or drops that call. The inbox may change. */
static __attribute__((noinline)) int start_first(iso_client *client) {
    iso_message *call = client->inbox.first;
    if (is_from_lost_connection(client, call)) {
        inbox_discard(inbox_take(&client->inbox, call));
        return 0;
    }
    int status = write_start(client, call->id);
    return status == ISO_E_DISCONNECTED ? 0 : status;
}

/* Waits until the inbox starts with a message other than a call that is known to be cancelled. */
static inline int wait_for_first(iso_client *client, int timeout_ms) {
    if (!has_message(client))
        dispatch_buffered_frame(client); /* an error would recur below */
    for (int64_t deadline = NO_DEADLINE_YET;;) {
        int status = has_message(client) ? 0 : wait_for_message(client, timeout_ms, &deadline);
        if (status || client->inbox.first->kind == ISO_POST)
            return status;
        iso_message *first = client->inbox.first;
        if (message_is_notice(first) && !served_calls_is_current(first)) {
            iso_message_free(served_calls_take_notice(client, first));
            continue;
        }
        if (first->kind != ISO_CALL)
            return 0;
        if (dispatch_cancellations(client))
            continue;
        if (!needs_start_frame(client, first) || (status = start_first(client)))
            return status;
    }
}

static iso_message *take_first(iso_client *client) {
    iso_message *message = client->inbox.first;
    if (message->kind > ISO_CALL) {
        if (message_is_notice(message))
            return served_calls_take_notice(client, message);
        struct ticket_slot *stream =
            message->kind == ISO_RECONNECTED ? NULL : tickets_find(&client->tickets, message->id);
        if (stream)
            return io_take_from_stream(client, stream);
    }
    inbox_take(&client->inbox, message);
    if (message->connection == client->connection) {
        message->previous_id = client->deliveries.last_received;
        client->deliveries.last_received = message->id;
        if (message->job)
            message->is_urgent = message->is_timed || !has_next_job(client, message);
    } else if (message->kind == ISO_RECONNECTED) {
        client->reconnect.unread_gaps--;
    }
    return message;
}

int iso_receive(iso_client *client, int timeout_ms, iso_message **out) {
    *out = NULL;
    if (connection_is_inherited(client->connection))
        return client_fail_unusable(client);
    int status = wait_for_first(client, timeout_ms);
    if (status)
        return status;
    *out = take_first(client);
    connection_set_batching(client->connection, input_has_bytes(&client->input) || has_message(client));
    if (client->throttled)
        io_update_throttle(client);
    return 0;
}

int iso_receive_notice(iso_client *client, iso_message **out) {
    *out = NULL;
    if (connection_is_inherited(client->connection))
        return client_fail_unusable(client);
    int status = client->connection_error.code ? 0 : io_read_available(client);
    for (iso_message *at = client->inbox.last, *previous; client->notice_count; at = previous) {
        previous = at->previous;
        if (!message_is_notice(at))
            continue;
        if (served_calls_take_notice(client, at)->subject) {
            *out = at;
            return 0;
        }
        iso_message_free(at);
    }
    if (client->connection_error.code && !client->reconnect.enabled)
        return client_fail_unusable(client);
    if (status && status != ISO_E_DISCONNECTED)
        return status;
    arm_poll_descriptor(client);
    return client_fail(client, ISO_E_TIMEOUT, "no notice has come");
}

int iso_unreceive(iso_client *client, iso_message *message) {
    if (connection_is_inherited(client->connection))
        return client_fail_unusable(client);
    if (!message->connection)
        return client_fail(client, ISO_E_INVALID, "only an unfinished post or call can be put back");
    if (connection_has_ended(message->connection))
        return client_fail(
            client, ISO_E_DISCONNECTED,
            "this message came on a connection that has been lost since, so it cannot go back");
    if (message->connection != client->connection || message->id != client->deliveries.last_received)
        return client_fail(client, ISO_E_INVALID,
                           "this is not the post or call that this client received last; put messages back "
                           "from the newest to the oldest");
    client->deliveries.last_received = message->previous_id;
    if (message->kind == ISO_CALL && message->open_call->is_cancelled)
        served_calls_drop(message);
    else
        inbox_push_front(&client->inbox, message);
    return 0;
}

int iso_report_start(iso_client *client, const iso_message *message) {
    if (connection_is_inherited(client->connection))
        return client_fail_unusable(client);
    if (!client->reports_starts || message->kind != ISO_CALL || !message->connection)
        return 0;
    if (is_from_lost_connection(client, message))
        return client_fail(client, ISO_E_DISCONNECTED,
                           "this call came on a connection that has been lost since, so it must not start");
    return write_start(client, message->id);
}

int iso_poll_descriptor(iso_client *client) {
    if (connection_is_inherited(client->connection))
        return client_fail_unusable(client);
    int descriptor = transport_poll_descriptor(&client->connection->transport);
    if (descriptor < 0)
        return client_fail(client, ISO_E_LIMIT, "cannot make a descriptor to poll: %s",
                           strerror(-descriptor));
    return descriptor;
}

short iso_poll_events(const iso_client *client) {
    (void)client;
    return POLLIN;
}

int iso_poll_timeout(iso_client *client) {
    if (connection_is_inherited(client->connection))
        return 0;
    streams_queue_reads(client);
    io_write(client);
    connection_set_batching(client->connection, false);
    int taken = 1;
    while (taken > 0 && !has_message(client))
        taken = dispatch_next_frame(client);
    reconnect_handle_loss(client);
    arm_poll_descriptor(client);
    if (has_message(client) || taken < 0)
        return 0;
    if (client->connection_error.code)
        return client->reconnect.enabled ? deadline_left(client->reconnect.next_attempt) : 0;
    return deadline_left(tickets_deadline(&client->tickets));
}
