#include "client/lib/session/io.h"

#include "client/lib/session/dispatch.h"
#include "client/lib/session/reconnect.h"
#include "client/lib/session/streams.h"

#include <errno.h>

enum { RESTORE_WAIT_MS = 500 }; /* how long all sends together wait for one reconnect attempt */
enum { TRAFFIC_THRESHOLD = 256, TRAFFIC_INTERVAL_MS = 200, PAGE = 4096 };

static void drop_with_errno(iso_client *client, int error) {
    bool ended = error == EPIPE || error == ECONNRESET;
    client_drop_connection(client, ended ? "it closed it, or has stopped" : strerror(error));
}

/* Counts a read or a write of `size` bytes, and sets UPGRADE_DUE if the traffic is heavy enough. */
static void count_traffic(struct shm_upgrade *upgrade, size_t size) {
    /* Pages are capped, so that one large message does not cause an upgrade. */
    upgrade->traffic += 1 + (size / PAGE < TRAFFIC_THRESHOLD / 16 ? size / PAGE : TRAFFIC_THRESHOLD / 16);
    int64_t now = deadline_now();
    if (now - upgrade->began > TRAFFIC_INTERVAL_MS) {
        upgrade->began = now;
        upgrade->traffic = 0;
    } else if (upgrade->traffic >= TRAFFIC_THRESHOLD) {
        upgrade->state = UPGRADE_DUE;
    }
}

static void request_shared_memory(iso_client *client) {
    client->upgrade = (struct shm_upgrade){.state = UPGRADE_REQUESTED, .request_id = client_next_id(client)};
    client->connection->transport.expects_descriptors = true; /* the memfd of the rings */
    if (!output_queue_request(&client->output, client->upgrade.request_id, "share_memory", NULL, 0))
        client->upgrade.state = UPGRADE_NONE;
}

void io_write(iso_client *client) {
    if (client->upgrade.state == UPGRADE_DUE && !client->connection_error.code)
        request_shared_memory(client);
    if (!io_has_unsent(client))
        return;
    if (client->upgrade.state == UPGRADE_MEASURING)
        count_traffic(&client->upgrade, client->output.bytes.size + client->output.borrowed_size);
    int error = output_write(&client->output, client->connection);
    if (!error)
        return;
    /* The write failed. Read what the daemon sent before it hung up, which may include the reason. */
    int taken;
    do
        taken = dispatch_next_frame(client);
    while (taken > 0 || (taken == 0 && !client->connection_error.code &&
                         input_read(&client->input, &client->connection->transport) > 0));
    drop_with_errno(client, -error);
}

bool io_queue_throttle(iso_client *client, uint64_t id, bool on) {
    struct frame_writer *output = &client->output;
    size_t start = output_begin_request(output, id, "throttle");
    write_map(&output->bytes, 1);
    write_text(&output->bytes, "on");
    write_bool(&output->bytes, on);
    if (!output_end_frame(output, start, NULL, 0))
        return false;
    client->throttled = on;
    return true;
}

void io_update_throttle(iso_client *client) {
    bool on = client->inbox.size > client->info.mailbox_size / (client->throttled ? 2 : 1);
    if (on != client->throttled && !client->connection_error.code && !client->reconnect.phase &&
        io_queue_throttle(client, client_next_id(client), on))
        io_write(client);
}

static int64_t current_deadline(const iso_client *client, struct wait_limit limit) {
    int64_t held_until = client->flow.held_until;
    return limit.is_extendable && held_until > limit.deadline ? held_until : limit.deadline;
}

/* A stream loses its default timeout, and only the daemon knows whether a call is one. So at that deadline
 * the library asks whether the daemon is frozen. If it answers, it has lifted the timeout. */
static void expire_ticket(iso_client *client, iso_ticket ticket) {
    struct ticket_slot *slot = tickets_find(&client->tickets, ticket);
    if (!slot->has_default_timeout || slot->probe_id > client->latest_unawaited_id) {
        dispatch_fail_ticket(client, ticket);
    } else if (slot->probe_id) {
        slot->deadline = DEADLINE_NEVER;
    } else {
        slot->probe_id = client_next_id(client);
        slot->deadline = deadline_after(0, DAEMON_TIMEOUT_MS);
        io_queue_throttle(client, slot->probe_id, client->throttled);
    }
}

static int run_loop(iso_client *client, io_condition *is_done, struct wait_limit limit) {
    for (int64_t passed = -1;;) { /* the latest deadline that has passed */
        io_write(client);
        for (int taken = 1; taken;) {
            if (is_done(client))
                return 0;
            taken = dispatch_next_frame(client);
            if (taken < 0)
                return taken;
        }
        connection_set_batching(client->connection, false);
        if (client->drained_streams.size) {
            streams_queue_reads(client);
            io_write(client);
        }
        int64_t deadline = current_deadline(client, limit);
        if (deadline == passed && !client->connection_error.code)
            return ISO_E_TIMEOUT;
        io_update_throttle(client);
        if (is_done(client)) /* updating the throttle may have written the last bytes */
            return 0;
        if (client->connection_error.code)
            return client_fail_unusable(client);

        int64_t expiry = tickets_deadline(&client->tickets);
        int timeout_ms = deadline_left(expiry < deadline ? expiry : deadline);
        if (timeout_ms)
            transport_wait(&client->connection->transport, io_has_unsent(client), timeout_ms);
        ssize_t got = input_read(&client->input, &client->connection->transport);
        if (got > 0 && client->upgrade.state == UPGRADE_MEASURING)
            count_traffic(&client->upgrade, (size_t)got);
        if (got < 0)
            drop_with_errno(client, (int)-got);
        if (got == 0) /* with the transport empty, no result can be waiting unread */
            tickets_expire(&client->tickets, expire_ticket, client);
        /* A wait of 0 reads until the transport is empty, so that an edge-triggered loop misses nothing. */
        if (!timeout_ms && (deadline ? !deadline_left(deadline) : got <= 0))
            passed = deadline;
    }
}

int io_wait_until(iso_client *client, io_condition *is_done, struct wait_limit limit) {
    int status = run_loop(client, is_done, limit);
    if (!output_copy_borrowed(&client->output))
        client_drop_connection(client, "there was no memory for the rest of a message");
    if (client->connection_error.code)
        reconnect_handle_loss(client);
    return status;
}

static bool is_never_done(const iso_client *client) {
    (void)client;
    return false;
}

int io_read_available(iso_client *client) {
    int status = io_wait_until(client, is_never_done, fixed_limit(0));
    return status == ISO_E_TIMEOUT ? 0 : status;
}

iso_message *io_take_from_stream(iso_client *client, struct ticket_slot *stream) {
    size_t queued = client->output.bytes.size;
    iso_message *message = streams_take(client, stream);
    if (client->output.bytes.size != queued)
        io_write(client);
    if (client->throttled)
        io_update_throttle(client);
    return message;
}

int io_fail_daemon_timeout(iso_client *client, const char *what) {
    return client_fail(client, ISO_E_TIMEOUT, "the daemon at %s did not %s in time", client->address.sun_path,
                       what);
}

static bool is_drained(const iso_client *client) {
    return !client->connection_error.code && !io_has_unsent(client);
}

int io_drain(iso_client *client, struct wait_limit limit) {
    int status = io_wait_until(client, is_drained, limit);
    return status == ISO_E_TIMEOUT ? io_fail_daemon_timeout(client, "read") : status;
}

int io_send_ticket(iso_client *client, iso_ticket ticket, int status, int64_t deadline, iso_ticket *out) {
    /* Once the frame is queued, a daemon that does not read is reported as the ticket's timeout. */
    if (!status && io_wait_until(client, is_drained, fixed_limit(deadline)) == ISO_E_DISCONNECTED) {
        status = ISO_E_DISCONNECTED;
        client->undelivered = false;
    }
    if (status)
        streams_forget_ticket(client, ticket);
    else
        *out = ticket;
    return status;
}

int io_return_result(iso_client *client, iso_message *result, iso_message **out) {
    if (result->status)
        return client_fail_with_result(client, result);
    if (out)
        *out = result;
    else
        iso_message_free(result);
    return 0;
}

static bool has_awaited_result(const iso_client *client) {
    return client->awaited;
}

/* Ends a wait for `awaited_id`, whose loop has returned `status`. */
static int take_awaited_result(iso_client *client, int status, iso_message **out) {
    iso_message *result = client->awaited;
    client->awaited = NULL;
    client->awaited_id = 0;
    if (result)
        return io_return_result(client, result, out);
    if (status == ISO_E_TIMEOUT)
        status = io_fail_daemon_timeout(client, "answer");
    client->undelivered = false; /* the frame may have been sent */
    return status;
}

int io_wait_for_result(iso_client *client, uint64_t id, struct wait_limit limit, iso_message **out) {
    client->awaited_id = id;
    return take_awaited_result(client, io_wait_until(client, has_awaited_result, limit), out);
}

int io_wait_for_slow_result(iso_client *client, uint64_t id, int64_t first_ping, iso_message **out) {
    client->awaited_id = id;
    client->ping_id = 0;
    int status = io_wait_until(client, has_awaited_result, fixed_limit(first_ping));
    while (status == ISO_E_TIMEOUT && !client->ping_id) {
        client->ping_id = client_next_id(client);
        status = io_queue_throttle(client, client->ping_id, client->throttled)
                     ? io_wait_until(client, has_awaited_result, io_default_limit(client))
                     : client_no_memory(client);
    }
    return take_awaited_result(client, status, out);
}

static bool is_restored(const iso_client *client) {
    return client->reconnect.phase == GAP_NONE;
}

int io_try_reconnect(iso_client *client) {
    if (!client->reconnect.enabled || connection_is_inherited(client->connection))
        return client_fail_unusable(client);
    reconnect_handle_loss(client);
    if (!client->connection_error.code || reconnect_wait(client, 0)) {
        int64_t deadline = client->reconnect.attempted_at + RESTORE_WAIT_MS;
        io_wait_until(client, is_restored, fixed_limit(deadline_left(deadline) ? deadline : 0));
    }
    return is_restored(client) ? 0 : client_fail_unusable(client);
}

bool io_wait_for_reconnect(iso_client *client, int64_t deadline) {
    if (!client->reconnect.enabled || connection_is_inherited(client->connection))
        return false;
    reconnect_handle_loss(client);
    while (!is_restored(client)) {
        if (client->connection_error.code && !reconnect_wait(client, deadline))
            return false;
        int status = io_wait_until(client, is_restored, fixed_limit(deadline));
        if (status && (status != ISO_E_DISCONNECTED || client->reconnect.refusal.code == ISO_E_DENIED))
            return false;
    }
    return true;
}
