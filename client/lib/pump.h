/* The one place where a client waits. Whatever it waits for, it writes what is queued and reads what comes,
 * so that it and the daemon never both block in a write. */
#pragma once

#include "client/lib/client.h"

typedef bool pump_goal(const iso_client *client);

/* Hangs up, unless the connection is lost already. */
void pump_lose(iso_client *client, const char *why);

/* Ends every call and request in flight with ISO_E_DISCONNECTED. */
void pump_fail_tickets(iso_client *client);

/* Writes what there is room for, without waiting. A failure loses the connection. */
void pump_write(iso_client *client);

/* Takes in one frame that has been read already. Returns 1 if there was one, 0, or an error. */
int pump_take_frame(iso_client *client);

/* Returns 0 once `reached`, or an error. ISO_E_TIMEOUT is left for the caller to put into words. Afterwards
 * the output borrows nothing. */
int pump_until(iso_client *client, pump_goal *reached, int64_t deadline);

/* Waits until all that is queued has been written. */
int pump_drain(iso_client *client, int64_t deadline);

/* Waits for the result of `id`, and fails if it is an error. `out` may be NULL. */
int pump_await(iso_client *client, uint64_t id, int64_t deadline, iso_message **out);

/* Ends the start of a call or request in flight, whose frame was queued if `status` is 0: sends the frame
 * and gives the ticket to `out`, or takes the ticket back. */
int pump_launch(iso_client *client, iso_ticket ticket, int status, int64_t deadline, iso_ticket *out);

/* Gives a result to `out`, which may be NULL, or makes it the last error. */
int pump_conclude(iso_client *client, iso_message *result, iso_message **out);

/* Queues a request that tells the daemon to hold deliveries back, or to go on. */
bool pump_queue_throttle(iso_client *client, uint64_t id, bool on);

/* Turns the throttle on when the inbox holds `mailbox_size`, and off at half of that. */
void pump_adjust_throttle(iso_client *client);

static inline bool pump_has_unsent(const iso_client *client) {
    return !client->lost.code && (!output_is_empty(&client->output) || link_needs_client(client->link));
}

/* Before a frame is queued: writes a batch that is due, which also bounds the output. */
static inline int pump_make_room(iso_client *client, int64_t deadline) {
    return client->output.bytes.size < OUTPUT_BATCH_SIZE ? 0 : pump_drain(client, deadline);
}

/* How long a send that names no timeout gives the daemon to read it. */
static inline int64_t pump_send_deadline(const iso_client *client) {
    return deadline_after(client->info.send_timeout_ms, PATIENCE_MS);
}
