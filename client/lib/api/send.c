/* Posts and calls. A send first waits until its frame may be queued, and only that wait can make the library
 * fail it with ISO_E_FULL. So a message that the library refused is never sent later. */
#include "client/lib/api/request.h"
#include "client/lib/session/descriptors.h"

#include <inttypes.h>

enum {
    OPTION_FLAGS = ISO_OPTIONAL | ISO_PUBLISH | ISO_RETAIN, /* those that become an option of the frame */
    POST_FLAGS = OPTION_FLAGS | ISO_MORE | ISO_CONFIRM | ISO_NOWAIT,
};

struct send_args {
    iso_address to;
    const void *msgpack;
    size_t size;
    int timeout_ms;
    iso_port bounce;
    unsigned option_flags; /* a post's OPTION_FLAGS, or a call's ISO_STREAM */
    const char *method;
};

static struct send_args method_args(iso_address to, const char *method, const void *params, size_t size,
                                    int timeout_ms) {
    return (struct send_args){to, params ? params : "\xc0", params ? size : 1, timeout_ms, 0, 0, method};
}

iso_address iso_to(iso_port port) {
    return (iso_address){.port = port};
}

iso_address iso_named(const char *name) {
    return (iso_address){.name = name};
}

static inline __attribute__((always_inline)) int check_send(iso_client *client, const struct send_args *send,
                                                            unsigned unknown_flags) {
    int status = io_check_ready(client, send->timeout_ms);
    if (status)
        return status;
    if (unknown_flags)
        return client_fail(client, ISO_E_INVALID, "the flags 0x%x do not apply here", unknown_flags);
    if (send->to.name && strlen(send->to.name) > MAX_NAME_SIZE)
        return client_fail(client, ISO_E_INVALID, "the name is too long: a name is 1 to 255 bytes");
    if (send->method && strlen(send->method) > MAX_METHOD_SIZE)
        return client_fail(client, ISO_E_INVALID, "the method's name is too long: it is 1 to 128 bytes");
    return client_check_message(client, send->msgpack, send->size);
}

/* Each of a post's options implies what the next one asks for, so a frame needs only the first. */
static const char *option_for(unsigned flags) {
    if (flags & ISO_STREAM)
        return "stream";
    return flags & ISO_RETAIN ? "retain" : flags & ISO_PUBLISH ? "publish" : "optional";
}

static void write_options(struct buffer *out, const struct send_args *send) {
    write_map(out, (send->timeout_ms != ISO_DEFAULT) + (send->bounce != 0) + (send->option_flags != 0) +
                       (send->method != NULL));
    if (send->method) {
        buffer_append(out, "\xa6method", strlen("\xa6method")); /* the key, encoded */
        write_text(out, send->method);
    }
    if (send->timeout_ms != ISO_DEFAULT) {
        write_text(out, "timeout_ms");
        write_int(out, send->timeout_ms);
    }
    if (send->bounce) {
        write_text(out, "bounce");
        write_uint(out, send->bounce);
    }
    if (send->option_flags) {
        write_text(out, option_for(send->option_flags));
        write_bool(out, true);
    }
}

/* The window limits frames that wait in the daemon for room. A post with a timeout of 0 never waits. */
static bool needs_window(enum frame_kind kind, const struct send_args *send) {
    return kind == FRAME_CALL || send->timeout_ms != 0;
}

static inline __attribute__((always_inline)) int queue_frame(iso_client *client, enum frame_kind kind,
                                                             uint64_t id, const struct send_args *send) {
    struct buffer *out = &client->output.bytes;
    size_t start = frame_begin(out, kind, id);
    if (send->to.name)
        write_text(out, send->to.name);
    else
        write_uint(out, send->to.port);
    if (send->timeout_ms == ISO_DEFAULT && !send->bounce && !send->option_flags && !send->method)
        write_nil(out);
    else
        write_options(out, send);

    size_t frame_size = out->size - start + send->size;
    int status = descriptors_end_frame(client, start, send->msgpack, send->size,
                                       descriptors_count(send->msgpack, send->size));
    if (status)
        return status;
    client->flow.posts.sent += kind == FRAME_POST;
    if (needs_window(kind, send))
        flow_count_frame(&client->flow, &client->output, frame_size);
    return 0;
}

/* Returns true if a frame may be queued at once, without reading the clock or the transport. */
static bool has_room(const iso_client *client) {
    return client->output.bytes.size < OUTPUT_BATCH_SIZE && flow_is_open(&client->flow);
}

static bool may_batch(const iso_client *client, unsigned flags) {
    return (flags & ISO_MORE) && output_can_wait(&client->output);
}

/* Waits until the daemon has accepted or refused all that was sent. */
static int sync_and_wait(iso_client *client, struct wait_limit limit) {
    uint64_t id = client_next_id(client);
    int status = io_write_full_batch(client, limit);
    if (!status && !output_queue_request(&client->output, id, "sync", NULL, 0))
        status = client_no_memory(client);
    if (!status)
        status = io_wait_for_result(client, id, limit, NULL);
    if (!status)
        flow_ack_all(&client->flow);
    return status;
}

static bool can_check_window(const iso_client *client) {
    return flow_is_open(&client->flow) || client->flow.sync_refused;
}

static bool can_check_window_or_is_throttled(const iso_client *client) {
    return can_check_window(client) || client->throttled;
}

/* Waits for the window to open. Also returns 0 if `is_done` or the limit ends the wait before that. */
static int wait_for_window(iso_client *client, io_condition *is_done, struct wait_limit limit) {
    int status = flow_is_open(&client->flow) ? 0 : io_wait_until(client, is_done, limit);
    if (!status && !flow_is_open(&client->flow) && client->flow.sync_refused)
        status = sync_and_wait(client, limit);
    return status == ISO_E_TIMEOUT ? 0 : status;
}

/* ---- Posts ---- */

/* A timeout that the program names is a deadline. The default counts from the receiver's last progress. */
static struct wait_limit post_limit(const iso_client *client, int timeout_ms, int extra_ms) {
    if (timeout_ms == ISO_DEFAULT)
        return (struct wait_limit){deadline_after(client->info.send_timeout_ms, extra_ms), true};
    /* If the client stops at a refusal, the daemon starts the timeout when the earlier posts are accepted. */
    return (struct wait_limit){deadline_after(timeout_ms, extra_ms), client->flow.stops_at_refusal};
}

/* Makes a round trip, with a `throttle` request that changes nothing. */
static int ping_daemon(iso_client *client) {
    uint64_t id = client_next_id(client);
    if (!io_queue_throttle(client, id, client->throttled))
        return client_no_memory(client);
    return io_wait_for_result(client, id, fixed_limit(deadline_after(0, DAEMON_TIMEOUT_MS)), NULL);
}

/* The daemon reads nothing from a client that stops at a refusal while one of its posts waits for room. So
 * only the daemon refuses a post of such a client, and a wait that ends here means that the daemon is frozen.
 */
static int wait_to_post_in_order(iso_client *client, const struct send_args *send) {
    struct wait_limit limit = post_limit(client, send->timeout_ms, DAEMON_TIMEOUT_MS);
    int status = io_write_full_batch(client, limit);
    if (!status)
        status = wait_for_window(client, can_check_window, limit);
    return status || flow_is_open(&client->flow) ? status : io_fail_daemon_timeout(client, "answer");
}

static int wait_to_post(iso_client *client, const struct send_args *send) {
    if (client->flow.stops_at_refusal)
        return wait_to_post_in_order(client, send);
    struct wait_limit limit = post_limit(client, send->timeout_ms, 0);
    int status = io_write_full_batch(
        client, (struct wait_limit){deadline_extend(limit.deadline, DAEMON_TIMEOUT_MS), limit.is_extendable});
    if (status || !needs_window(FRAME_POST, send))
        return status;
    /* A sync's result, or the news that posts wait for a slow receiver, may only be late. If neither has come
     * after a round trip, a full receiver is the cause. */
    do {
        status = wait_for_window(client, can_check_window_or_is_throttled, limit);
        if (!status && !flow_is_open(&client->flow))
            status = ping_daemon(client);
        if (status || flow_is_open(&client->flow))
            return status;
    } while (!client->throttled && limit.is_extendable && deadline_left(client->flow.held_until));
    if (client->throttled)
        return client_fail(client, ISO_E_FULL,
                           "earlier posts are waiting for room, and this client has read mailbox_size "
                           "(%" PRIu64 " bytes) of its own messages meanwhile; receive them, then post again",
                           client->info.mailbox_size);
    return client_fail(client, ISO_E_FULL,
                       "earlier posts are still waiting for room in their receiver's mailbox (mailbox_size); "
                       "try again when it has caught up");
}

static int post(iso_client *client, const struct send_args *send, unsigned flags) {
    int status = check_send(client, send, flags & ~(unsigned)POST_FLAGS);
    if (!status && !has_room(client))
        status = wait_to_post(client, send);
    uint64_t id = flags & ISO_CONFIRM ? frame_id(ID_POST, client->flow.posts.sent + 1) : 0;
    if (!status)
        status = queue_frame(client, FRAME_POST, id, send);
    if (status || (!id && may_batch(client, flags)))
        return status;
    struct wait_limit limit = post_limit(client, send->timeout_ms, DAEMON_TIMEOUT_MS);
    if (!id)
        return io_drain(client, limit);
    limit.is_extendable = true; /* the timeout is for room, and a post to a queue then waits for the disk */
    return io_wait_for_result(client, id, limit, NULL);
}

int iso_post(iso_client *client, iso_address to, const void *msgpack, size_t size, unsigned flags) {
    struct send_args send = {
        to, msgpack, size, flags & ISO_NOWAIT ? 0 : ISO_DEFAULT, 0, flags & OPTION_FLAGS, NULL};
    return post(client, &send, flags);
}

int iso_post_with(iso_client *client, iso_address to, const void *msgpack, size_t size, unsigned flags,
                  int timeout_ms, iso_port bounce) {
    struct send_args send = {
        to, msgpack, size, flags & ISO_NOWAIT ? 0 : timeout_ms, bounce, flags & OPTION_FLAGS, NULL};
    return post(client, &send, flags);
}

int iso_post_method(iso_client *client, iso_address to, const char *method, const void *params, size_t size,
                    unsigned flags) {
    return iso_post_method_with(client, to, method, params, size, flags, ISO_DEFAULT, 0);
}

int iso_post_method_with(iso_client *client, iso_address to, const char *method, const void *params,
                         size_t size, unsigned flags, int timeout_ms, iso_port bounce) {
    struct send_args send = method_args(to, method, params, size, flags & ISO_NOWAIT ? 0 : timeout_ms);
    send.bounce = bounce;
    send.option_flags = flags & OPTION_FLAGS;
    return post(client, &send, flags);
}

static bool all_posts_acked(const iso_client *client) {
    return flow_all_posts_acked(&client->flow);
}

/* A timeout of 0 leaves no time for a round trip, so this queues a sync whose result a later flush finds. */
static int flush(iso_client *client, int timeout_ms) {
    struct wait_limit limit =
        timeout_ms == ISO_DEFAULT ? io_default_limit(client) : fixed_limit(deadline_after(timeout_ms, 0));
    if (timeout_ms)
        return sync_and_wait(client, limit);
    flow_sync_posts(&client->flow, &client->output);
    return io_wait_until(client, all_posts_acked, limit);
}

int iso_flush(iso_client *client, int timeout_ms) {
    int status = io_check_ready(client, timeout_ms);
    if (!status)
        status = flush(client, timeout_ms);
    if (status == ISO_E_TIMEOUT)
        return client_fail(
            client, ISO_E_TIMEOUT,
            "some posts are neither accepted nor refused yet: a receiver's mailbox is full, or "
            "the daemon does not answer; flush again to go on waiting");
    iso_message *refusal = client->flow.refusal;
    if (!refusal || connection_is_inherited(client->connection) || (status && !client->connection_error.code))
        return status;
    client->flow.refusal = NULL;
    return client_fail_with_result(client, refusal);
}

const iso_post_counts *iso_posts(const iso_client *client) {
    return &client->flow.posts;
}

/* ---- Calls ---- */

/* Waits until a call may be queued, deducts that wait from its timeout, and sets the result's deadline. */
static int prepare_call(iso_client *client, struct send_args *send, unsigned unknown_flags,
                        int64_t *deadline) {
    int status = check_send(client, send, unknown_flags);
    int timeout_ms = send->timeout_ms == ISO_DEFAULT ? client->info.call_timeout_ms : send->timeout_ms;
    int64_t end = deadline_after(timeout_ms, 0);
    *deadline = deadline_extend(end, CALL_GRACE_MS);
    if (status || has_room(client))
        return status;

    status = io_write_full_batch(client, fixed_limit(*deadline));
    if (!status)
        status = wait_for_window(client, can_check_window, fixed_limit(end));
    if (!status && !flow_is_open(&client->flow))
        return client_fail(client, ISO_E_TIMEOUT,
                           "the call was not sent in %d ms: earlier messages are still waiting for room in "
                           "their receiver's mailbox (mailbox_size), or the daemon does not answer",
                           timeout_ms);
    int left = deadline_left(end);
    bool may_lose_timeout = send->option_flags && send->timeout_ms == ISO_DEFAULT; /* as a stream does */
    if (left < timeout_ms && !may_lose_timeout)
        send->timeout_ms = left ? left : 1;
    client->undelivered |= status != 0;
    return status;
}

static inline __attribute__((always_inline)) int call(iso_client *client, struct send_args *send,
                                                      iso_message **reply) {
    if (reply)
        *reply = NULL;
    uint64_t id = client_next_id(client);
    int64_t deadline;
    int status = prepare_call(client, send, 0, &deadline);
    if (!status)
        status = queue_frame(client, FRAME_CALL, id, send);
    return status ? status : io_wait_for_result(client, id, fixed_limit(deadline), reply);
}

int iso_call(iso_client *client, iso_address to, const void *msgpack, size_t size, int timeout_ms,
             iso_message **reply) {
    struct send_args send = {to, msgpack, size, timeout_ms, 0, 0, NULL};
    return call(client, &send, reply);
}

int iso_call_method(iso_client *client, iso_address to, const char *method, const void *params, size_t size,
                    int timeout_ms, iso_message **reply) {
    struct send_args send = method_args(to, method, params, size, timeout_ms);
    return call(client, &send, reply);
}

static int start_call(iso_client *client, struct send_args *send, unsigned flags, iso_ticket *out) {
    *out = 0;
    send->option_flags = flags & ISO_STREAM;
    int64_t deadline;
    int status = prepare_call(client, send, flags & ~(unsigned)(ISO_MORE | ISO_STREAM), &deadline);
    if (status)
        return status;
    iso_ticket ticket = tickets_add(&client->tickets, deadline);
    struct ticket_slot *slot = tickets_find(&client->tickets, ticket);
    if (!slot)
        return client_no_memory(client);
    slot->is_call = true;
    slot->is_stream = flags & ISO_STREAM;
    slot->has_default_timeout = slot->is_stream && send->timeout_ms == ISO_DEFAULT;
    status = queue_frame(client, FRAME_CALL, ticket, send);
    if (status || !may_batch(client, flags))
        return io_send_ticket(client, ticket, status, deadline, out);
    *out = ticket;
    return 0;
}

int iso_call_start(iso_client *client, iso_address to, const void *msgpack, size_t size, unsigned flags,
                   int timeout_ms, iso_ticket *out) {
    struct send_args send = {to, msgpack, size, timeout_ms, 0, 0, NULL};
    return start_call(client, &send, flags, out);
}

int iso_call_method_start(iso_client *client, iso_address to, const char *method, const void *params,
                          size_t size, unsigned flags, int timeout_ms, iso_ticket *out) {
    struct send_args send = method_args(to, method, params, size, timeout_ms);
    return start_call(client, &send, flags, out);
}

int iso_stream(iso_client *client, iso_address to, const char *method, const void *params, size_t size,
               int timeout_ms, iso_ticket *out) {
    return iso_call_method_start(client, to, method, params, size, ISO_STREAM,
                                 timeout_ms == ISO_DEFAULT ? ISO_FOREVER : timeout_ms, out);
}
