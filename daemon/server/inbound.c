#include "daemon/server/inbound.h"

#include "daemon/server/frames.h"
#include "daemon/server/result.h"
#include "proto/frame.h"

#include <inttypes.h>

/* A frame of up to SMALL_BATCH is always read, so that a client at its limit can still close ports. */
enum { INPUT_BATCH = 64 << 10, SMALL_BATCH = 4 << 10 };

/* A frame gets room for so many times what has come of it, so that a length alone takes little. */
enum { MOST_GROWTH = 32 };

/* Deliveries do not count here, or a client that is busy writing a reply could be stopped for good. */
static bool has_answers_past_share(struct connection *connection) {
    struct account *account = connection->client.actor.account;
    return connection->output.written < connection->answers_end &&
           connection->unread_answers >= SMALL_BATCH && !account_has_room(account, SMALL_BATCH);
}

static bool has_too_much_unread(struct connection *connection) {
    struct actor *actor = &connection->client.actor;
    if (!connection->channel.is_full)
        return false;
    if (has_answers_past_share(connection))
        return true;
    lock_scope(&actor->lock);
    return (connection->output.bytes.size + actor->mailbox.used) / 2 >= actor->broker->limits.mailbox_size;
}

/* A client that is held back must still be seen to leave. What it has sent by then is bounded. */
static bool is_held_back(struct connection *connection) {
    bool is_deaf = has_too_much_unread(connection);
    if (!is_deaf && !connection->flow.is_overrun)
        return false;
    connection->is_leaving = connection->is_leaving || channel_has_hung_up(&connection->channel);
    if (connection->is_leaving && is_deaf)
        output_lose(&connection->output);
    return !connection->is_leaving;
}

/* The size of the next frame with its prefix, as far as is known; 0 if that ends the connection. */
static size_t next_frame_size(struct connection *connection) {
    if (connection->input.size - connection->input_start < FRAME_PREFIX_SIZE)
        return FRAME_PREFIX_SIZE;
    uint32_t length = frame_length(connection->input.data + connection->input_start);
    uint64_t limit = connection->client.actor.broker->limits.message_size;
    /* A frame that is within what the client was told costs only itself, whatever the limit is now. */
    if (length <= limit + FRAME_ENVELOPE_LIMIT ||
        length <= connection->promised_message_size + FRAME_ENVELOPE_LIMIT)
        return FRAME_PREFIX_SIZE + (size_t)length;
    struct fault fault;
    fault_format(&fault, ISO_E_TOO_LARGE,
                 "a frame of %" PRIu32 " bytes is past the limit message_size (%" PRIu64 " bytes)", length,
                 limit);
    result_fatal(connection, &fault);
    return 0;
}

void inbound_drop_handled(struct connection *connection) {
    buffer_consume(&connection->input, connection->input_start);
    connection->input_start = 0;
}

/* Reads a batch, or the rest of a larger frame and no further, so that little is ever moved up. */
static bool read_more(struct connection *connection, size_t frame_size, size_t batch) {
    struct buffer *input = &connection->input;
    inbound_drop_handled(connection);
    if (!channel_has_input(&connection->channel))
        return false;
    size_t room = frame_size / MOST_GROWTH > input->size ? input->size * MOST_GROWTH : frame_size;
    size_t wanted = (room > batch ? room : batch) - input->size;
    if (!buffer_reserve(input, wanted)) {
        struct fault fault;
        fault_format(&fault, ISO_E_LIMIT, "out of memory for a frame of %zu bytes", frame_size);
        result_fatal(connection, &fault);
        return false;
    }
    ssize_t got = channel_read(&connection->channel, input->data + input->size, wanted);
    connection->is_over = got < 0 && !connection->channel.is_corrupt; /* which is told in the next round */
    input->size += got > 0 ? (size_t)got : 0;
    return got > 0;
}

static size_t unhandled(const struct connection *connection) {
    return connection->input.size - connection->input_start;
}

static struct reader body_of_next(const struct connection *connection, size_t size) {
    return reader_of(connection->input.data + connection->input_start + FRAME_PREFIX_SIZE,
                     size - FRAME_PREFIX_SIZE);
}

/* Answers may overdraw the user's share by one message between them: a client at its limit can still reply.
 */
static int check_room_for_rest(struct connection *connection, size_t size, struct fault *fault) {
    struct actor *actor = &connection->client.actor;
    uint64_t limit = actor->broker->limits.message_size;
    size_t rest = size - unhandled(connection);
    if (size - FRAME_PREFIX_SIZE > limit + FRAME_ENVELOPE_LIMIT)
        return fault_set(fault, ISO_E_TOO_LARGE,
                         "a frame of %zu bytes is past the limit message_size (%" PRIu64 " bytes)",
                         size - FRAME_PREFIX_SIZE, limit);
    connection_book(connection);
    if (account_is_quota(actor->account) &&
        dispatch_is_owed_answer(connection, body_of_next(connection, unhandled(connection))) &&
        quota_can_overdraw(actor->account, rest, limit + FRAME_ENVELOPE_LIMIT))
        return 0;
    return account_check(actor->account, rest, fault);
}

/* With the head of a large frame in hand: charges the share for all of it, or refuses it unread. */
static void reserve_or_refuse(struct connection *connection, size_t size) {
    struct fault fault;
    if (check_room_for_rest(connection, size, &fault)) {
        dispatch_refusal(connection, body_of_next(connection, unhandled(connection)), &fault);
        connection->unwanted = size;
        return;
    }
    connection->reserved = size;
    connection_book(connection);
}

/* Without a share nothing is reserved, but frames that are never finished must not pass the limit memory. */
static bool must_reserve(struct connection *connection, size_t size) {
    struct account *account = connection->client.actor.account;
    return !connection->reserved && unhandled(connection) >= SMALL_BATCH &&
           (account_is_quota(account) || !account_has_room(account, size - unhandled(connection)));
}

static size_t pass_over_unwanted(struct connection *connection) {
    size_t size = connection->unwanted < unhandled(connection) ? connection->unwanted : unhandled(connection);
    connection->input_start += size;
    connection->unwanted -= size;
    return size;
}

static size_t handle_next(struct connection *connection, size_t size) {
    struct reader body = body_of_next(connection, size);
    connection->input_start += size;
    if (connection->reserved) { /* the message takes the frame's place in the share */
        connection->reserved = 0;
        connection_book(connection);
    }
    return size + dispatch_frame(connection, body);
}

static enum inbound serve_batch(struct connection *connection, size_t batch) {
    bool has_share = account_is_quota(connection->client.actor.account);
    for (size_t work = 0; work < batch;) {
        size_t size = connection->unwanted ? 1 : next_frame_size(connection);
        if (!size)
            return INBOUND_STOPPED;
        bool is_whole = size <= unhandled(connection), is_paid = !has_share || connection->reserved;
        if (is_whole)
            work += connection->unwanted ? pass_over_unwanted(connection) : handle_next(connection, size);
        else if (must_reserve(connection, size))
            reserve_or_refuse(connection, size);
        else if (!read_more(connection, is_paid ? size : 0, batch))
            return INBOUND_DRAINED;
        if (connection->is_over || (is_whole && connection->flow.is_overrun && is_held_back(connection)))
            return INBOUND_STOPPED;
    }
    return INBOUND_MORE;
}

/* A batch may leave its size in the input and as much in the output, so near its limit a share takes sips. */
static enum inbound serve_within_share(struct connection *connection) {
    struct output *output = &connection->output;
    uint64_t before = output_end(output);
    bool has_plenty = account_has_room_quietly(connection->client.actor.account, 3 * (size_t)INPUT_BATCH);
    enum inbound inbound = serve_batch(connection, has_plenty ? INPUT_BATCH : SMALL_BATCH);
    if (output->written >= connection->answers_end)
        connection->unread_answers = 0;
    if (output_end(output) > before) {
        connection->unread_answers += output_end(output) - before;
        connection->answers_end = output_end(output);
    }
    return inbound;
}

enum inbound inbound_serve(struct connection *connection) {
    if (connection->is_over || is_held_back(connection))
        return INBOUND_STOPPED;
    return account_is_quota(connection->client.actor.account) ? serve_within_share(connection)
                                                              : serve_batch(connection, INPUT_BATCH);
}
