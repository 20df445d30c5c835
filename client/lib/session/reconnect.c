#include "client/lib/session/reconnect.h"

#include "client/lib/session/dispatch.h"
#include "client/lib/session/restore.h"

#include <poll.h>

enum {
    MIN_BACKOFF_MS = 10,
    MAX_BACKOFF_MS = 1000,
    BACKLOG_WAIT_MS = 1, /* the shortest timeout that connect(2) can be given */
};

/* Each backoff is cut by up to half at random, so that the clients do not all reconnect at once. */
static void schedule_attempt(struct reconnect *reconnect) {
    int wait_ms = reconnect->backoff_ms;
    reconnect->next_attempt = deadline_now() + wait_ms - (int)(nanoseconds_now() % (wait_ms / 2 + 1U));
    wait_ms = wait_ms ? 2 * wait_ms : MIN_BACKOFF_MS;
    reconnect->backoff_ms = wait_ms < MAX_BACKOFF_MS ? wait_ms : MAX_BACKOFF_MS;
}

static void begin_gap(iso_client *client) {
    struct reconnect *reconnect = &client->reconnect;
    reconnect->cause = client->connection_error;
    reconnect->refusal.code = 0;
    reconnect->lost_at = deadline_now();
    /* Keep backing off from a daemon that drops each connection at once. */
    if (reconnect->lost_at - reconnect->restored_at > MAX_BACKOFF_MS)
        reconnect->backoff_ms = 0;
    reconnect->unconfirmed_posts = flow_restart(&client->flow);
    tickets_mark_all_expired(&client->tickets);
    tickets_expire(&client->tickets, dispatch_fail_ticket, client);
}

void reconnect_handle_loss(iso_client *client) {
    struct reconnect *reconnect = &client->reconnect;
    if (!reconnect->enabled || !client->connection_error.code || reconnect->phase == GAP_WAITING)
        return;
    while (dispatch_next_frame(client) > 0)
        continue;
    if (reconnect->phase == GAP_NONE)
        begin_gap(client);
    else
        restore_abort(client);
    reconnect->phase = GAP_WAITING;
    schedule_attempt(reconnect);

    connection_retire(client->connection);
    input_clear(&client->input);
    client->input.max_frame_size = INPUT_SIZE;
    output_deinit(&client->output);
    client->upgrade = (struct shm_upgrade){.state = UPGRADE_NONE};
    client->throttled = false;
    client->info.id = 0;
}

void reconnect_abort_attempt(iso_client *client) {
    client_drop_connection(client, "the attempt was given up");
    reconnect_handle_loss(client);
}

static bool begin_attempt(iso_client *client) {
    struct reconnect *reconnect = &client->reconnect;
    if (connection_replace(&client->connection, &client->address, BACKLOG_WAIT_MS)) {
        schedule_attempt(reconnect);
        return false;
    }
    client->connection_error.code = 0;
    deliveries_clear(&client->deliveries);
    reconnect->attempted_at = deadline_now();
    restore_begin(client);
    return true;
}

bool reconnect_wait(iso_client *client, int64_t deadline) {
    const struct reconnect *reconnect = &client->reconnect;
    while (deadline_left(reconnect->next_attempt) || !begin_attempt(client)) {
        if (!deadline_left(deadline))
            return false;
        poll(NULL, 0, deadline_left(reconnect->next_attempt < deadline ? reconnect->next_attempt : deadline));
    }
    return true;
}
