#include "daemon/connection/inbound.h"

#include "daemon/connection/frames.h"
#include "proto/frame.h"

#include <inttypes.h>
#include <sys/param.h>

/* A frame of up to SMALL_BATCH bytes is always read, so that a client at its limit can still close ports. */
enum { INPUT_BATCH = 64 << 10, SMALL_BATCH = 4 << 10 };

/* The buffer grows to at most this many times what has arrived, so a length alone takes little memory. */
enum { MAX_GROWTH = 32 };

static size_t unhandled(const struct connection *connection) {
    return connection->input.size - connection->input_start;
}

static struct reader body_of_next(const struct connection *connection, size_t size) {
    return reader_of(connection->input.data + connection->input_start + FRAME_PREFIX_SIZE,
                     size - FRAME_PREFIX_SIZE);
}

/* Only a frame that has been read whole can be judged, so one commit takes about INPUT_BATCH bytes. */
static bool next_may_follow_blocked(struct connection *connection) {
    if (connection->bytes_to_skip || unhandled(connection) < FRAME_PREFIX_SIZE)
        return false;
    size_t length = frame_length(connection->input.data + connection->input_start);
    return length <= unhandled(connection) - FRAME_PREFIX_SIZE &&
           frame_may_follow_blocked(connection, body_of_next(connection, FRAME_PREFIX_SIZE + length));
}

/* Whether flow control forbids reading. After a hang-up it never does, or the connection could not end. The
 * input that is left by then is bounded. */
static bool is_reading_paused(struct connection *connection) {
    bool is_backed_up = connection->unread_results.pauses_reading;
    if (!is_backed_up && (!connection->flow.is_past_window || next_may_follow_blocked(connection)))
        return false;
    connection->ignores_flow_control =
        connection->ignores_flow_control || channel_has_hung_up(&connection->channel);
    if (connection->ignores_flow_control && is_backed_up)
        output_discard(&connection->output);
    return !connection->ignores_flow_control;
}

static __attribute__((cold, noinline)) void fail_frame_too_large(struct connection *connection,
                                                                 uint32_t length, uint64_t limit) {
    struct fault fault;
    fault_format(&fault, ISO_E_TOO_LARGE,
                 "a frame of %" PRIu32 " bytes is past the limit message_size (%" PRIu64 " bytes)", length,
                 limit);
    connection_fail(connection, &fault);
}

/* The next frame's size with its prefix, as far as it is known. Returns 0 after failing the connection. */
static size_t next_frame_size(struct connection *connection) {
    if (unhandled(connection) < FRAME_PREFIX_SIZE)
        return FRAME_PREFIX_SIZE;
    uint32_t length = frame_length(connection->input.data + connection->input_start);
    uint64_t limit = connection->client.actor.broker->limits.message_size;
    /* A frame within the limit that hello announced is at worst refused, and is never fatal. */
    if (length <= limit + FRAME_ENVELOPE_LIMIT ||
        length <= connection->announced_message_size + FRAME_ENVELOPE_LIMIT)
        return FRAME_PREFIX_SIZE + (size_t)length;
    fail_frame_too_large(connection, length, limit);
    return 0;
}

/* Reads a batch, or only up to the end of a larger frame, so that compacting the input copies little. */
static bool read_more(struct connection *connection, size_t frame_size, size_t batch) {
    struct buffer *input = &connection->input;
    connection_compact_input(connection);
    if (!channel_has_input(&connection->channel))
        return false;
    size_t room = frame_size / MAX_GROWTH > input->size ? input->size * MAX_GROWTH : frame_size;
    size_t wanted = MAX(room, batch) - input->size;
    if (!buffer_reserve(input, wanted)) {
        struct fault fault;
        fault_format(&fault, ISO_E_LIMIT, "out of memory for a frame of %zu bytes", frame_size);
        connection_fail(connection, &fault);
        return false;
    }
    ssize_t got = channel_read(&connection->channel, input->data + input->size, wanted);
    /* A corrupt ring closes the connection in the next round, when check_fatal_errors reports it. */
    connection->is_closing = connection->has_read_all = got < 0 && !connection->channel.is_corrupt;
    if (got <= 0)
        return false;
    input->size += (size_t)got;
    connection->bytes_read += (size_t)got;
    return true;
}

/* Replies may together overdraw the user's quota by one message, so that a client at its limit can reply. */
static int check_room_for_rest(struct connection *connection, size_t size, struct fault *fault) {
    struct actor *actor = &connection->client.actor;
    uint64_t limit = actor->broker->limits.message_size;
    size_t rest = size - unhandled(connection);
    if (size - FRAME_PREFIX_SIZE > limit + FRAME_ENVELOPE_LIMIT)
        return fault_set(fault, ISO_E_TOO_LARGE,
                         "a frame of %zu bytes is past the limit message_size (%" PRIu64 " bytes)",
                         size - FRAME_PREFIX_SIZE, limit);
    connection_update_charge(connection);
    if (account_is_quota(actor->account) &&
        frame_is_pending_reply(connection, body_of_next(connection, unhandled(connection))) &&
        quota_can_overdraw(actor->account, rest, limit + FRAME_ENVELOPE_LIMIT))
        return 0;
    /* A frame is a message on its way in, so a large one is refused rather than have another holder ended. */
    const struct account *full = account_find_full_for_message(actor->account, 0, rest);
    if (full)
        return account_refuse(full, fault);
    return account_is_quota(actor->account) ? account_check(actor->account, rest, fault) : 0;
}

static void drop_batch(struct connection *connection) {
    frame_batch_free(connection->batch);
    connection->batch = NULL;
}

/* Gets the batch that a frame has announced. Returns false if it has to wait, or has failed the connection.
 */
static __attribute__((noinline)) bool receive_batch(struct connection *connection) {
    struct frame_batch *frame = connection->batch;
    struct fault fault;
    if (frame->has_arrived)
        return true;
    frame->has_arrived = channel_take_batch(&connection->channel, &frame->batch);
    if (!frame->has_arrived && connection->channel.reads_ring && connection->channel.is_held_back)
        return false;
    if (frame->has_arrived && (frame->batch.state != BATCH_WHOLE || frame->batch.count == frame->announced))
        return true;
    fault_format(&fault, ISO_E_INVALID, "a frame of kind 14 announces %zu descriptors, and %d came with it",
                 frame->announced, frame->batch.count);
    connection_fail(connection, &fault);
    return false;
}

/* Given the start of a large frame, charges the account for all of the frame, or refuses it unread. */
static void prepay_or_refuse(struct connection *connection, size_t size) {
    struct fault fault;
    if (check_room_for_rest(connection, size, &fault)) {
        frame_refuse(connection, body_of_next(connection, unhandled(connection)), &fault);
        drop_batch(connection);
        connection->bytes_to_skip = size;
        return;
    }
    connection->prepaid = size;
    connection_update_charge(connection);
}

/* A client without a quota prepays only near the limit `memory`, which unfinished frames must not pass. */
static bool must_prepay(struct connection *connection, size_t size) {
    struct account *account = connection->client.actor.account;
    return !connection->prepaid && unhandled(connection) >= SMALL_BATCH &&
           (account_is_quota(account) || !daemon_has_room(account->daemon, size));
}

static size_t skip_refused(struct connection *connection) {
    size_t size = MIN(connection->bytes_to_skip, unhandled(connection));
    connection->input_start += size;
    connection->bytes_to_skip -= size;
    return size;
}

static size_t handle_next(struct connection *connection, size_t size) {
    struct reader body = body_of_next(connection, size);
    connection->input_start += size;
    if (connection->prepaid) { /* the message is charged from now on, in place of the frame */
        connection->prepaid = 0;
        connection_update_charge(connection);
    }
    bool has_batch = connection->batch;
    size_t work = size + frame_handle(connection, body);
    if (has_batch)
        drop_batch(connection);
    return work;
}

static enum inbound_status read_batch(struct connection *connection, size_t batch) {
    bool has_quota = account_is_quota(connection->client.actor.account);
    for (size_t work = 0; work < batch && !turn_is_spent();) {
        if (connection->batch && !receive_batch(connection))
            return INBOUND_STOPPED;
        size_t size = connection->bytes_to_skip ? 1 : next_frame_size(connection);
        if (!size)
            return INBOUND_STOPPED;
        bool is_whole = size <= unhandled(connection), is_paid = !has_quota || connection->prepaid;
        if (is_whole)
            work += connection->bytes_to_skip ? skip_refused(connection) : handle_next(connection, size);
        else if (must_prepay(connection, size))
            prepay_or_refuse(connection, size);
        else if (!read_more(connection, is_paid ? size : 0, batch))
            return INBOUND_EMPTY;
        if (connection->is_closing ||
            (is_whole && connection->flow.is_past_window && is_reading_paused(connection)))
            return INBOUND_STOPPED;
    }
    return INBOUND_MORE;
}

/* Near the quota, reads 4 KiB at a time instead of 64 KiB, since a batch can leave its own size in the input
 * and as much again in the output. */
static size_t batch_size(struct connection *connection) {
    struct account *account = connection->client.actor.account;
    return !account_is_quota(account) || account_has_room_quietly(account, 3 * (size_t)INPUT_BATCH)
               ? INPUT_BATCH
               : SMALL_BATCH;
}

enum inbound_status inbound_read(struct connection *connection) {
    if (connection->is_closing || is_reading_paused(connection))
        return INBOUND_STOPPED;
    uint64_t start = output_end(&connection->output);
    enum inbound_status status = read_batch(connection, batch_size(connection));
    unread_results_add(&connection->unread_results, &connection->output, start);
    return status;
}
