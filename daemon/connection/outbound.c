#include "daemon/connection/outbound.h"

#include "daemon/connection/reports.h"
#include "daemon/connection/result.h"
#include "daemon/connection/streams.h"
#include "daemon/delivery/call.h"
#include "daemon/delivery/descriptors.h"
#include "daemon/delivery/receive.h"
#include "daemon/delivery/stream.h"
#include "daemon/topic/receipt.h"
#include "proto/frame.h"

#include <sys/param.h>

enum { MAX_HEADER_SIZE = 128 + 2 * NAME_LIMIT, BURST_CAPACITY = 16 << 10 };

/* Packs a delivery frame from after its length up to the text of its name, and returns the end. This is a hot
 * path, so the caller reserves MAX_HEADER_SIZE bytes once, and no field checks for room. */
static __attribute__((flatten)) uint8_t *pack_header(uint8_t *at, const struct message *message, uint64_t to,
                                                     uint64_t call, const struct request *request) {
    const struct request *job = request && request->job_id ? request : NULL;
    bool takes_parts = request && request->stream && call_takes_parts(request);
    unsigned service_keys = (message->trailer_size != 0) + takes_parts;
    at += FRAME_PREFIX_SIZE;
    msgpack_packer *packer = CURSOR_PACKER(&at);
    msgpack_pack_array(packer, frame_element_count(FRAME_DELIVERY));
    msgpack_pack_uint8(packer, FRAME_DELIVERY);
    msgpack_pack_uint64(packer, to);
    msgpack_pack_uint64(packer, call);
    msgpack_pack_array(packer, 3);
    msgpack_pack_uint64(packer, message->sender.id);
    if (identity_is_remote(message->sender)) {
        msgpack_pack_nil(packer);
        msgpack_pack_nil(packer);
    } else {
        msgpack_pack_uint32(packer, message->sender.uid);
        msgpack_pack_uint32(packer, message->sender.pid);
    }
    if (!message->name_size && !service_keys) {
        msgpack_pack_nil(packer);
        return at;
    }
    msgpack_pack_map(packer, job ? 3U + job->is_posted + job->is_timed + message->is_captured
                             : message->is_retained ? 3
                             : message->missed      ? 2
                                                    : service_keys + (message->name_size != 0));
    if (message->trailer_size) {
        struct identifier method = message_method(message);
        msgpack_pack_str_with_body(packer, "method", strlen("method"));
        msgpack_pack_str_with_body(packer, method.text, method.size);
    }
    if (takes_parts) {
        msgpack_pack_str_with_body(packer, "stream", strlen("stream"));
        msgpack_pack_true(packer);
    }
    if (job) {
        msgpack_pack_str_with_body(packer, "job", strlen("job"));
        msgpack_pack_uint64(packer, job->job_id);
        msgpack_pack_str_with_body(packer, "attempt", strlen("attempt"));
        msgpack_pack_uint32(packer, job->attempt);
        if (job->is_posted) {
            msgpack_pack_str_with_body(packer, "posted", strlen("posted"));
            msgpack_pack_true(packer);
        }
        if (job->is_timed) {
            msgpack_pack_str_with_body(packer, "timed", strlen("timed"));
            msgpack_pack_true(packer);
        }
        if (message->is_captured) {
            msgpack_pack_str_with_body(packer, "queue", strlen("queue"));
            msgpack_pack_str_with_body(packer, job->name, job->name_size);
        }
    } else if (message->is_retained) {
        msgpack_pack_str_with_body(packer, "retained", strlen("retained"));
        msgpack_pack_true(packer);
        msgpack_pack_str_with_body(packer, "published_ms", strlen("published_ms"));
        msgpack_pack_uint64(packer, message->published_ms);
    } else if (message->missed) {
        msgpack_pack_str_with_body(packer, "missed", strlen("missed"));
        msgpack_pack_uint32(packer, message->missed);
    }
    if (message->name_size)
        msgpack_pack_str_with_body(packer, "name", strlen("name"));
    return at;
}

/* Ends the header of a message that has a name. */
static __attribute__((flatten)) uint8_t *pack_name(uint8_t *at, const struct message *message) {
    msgpack_pack_str(CURSOR_PACKER(&at), message->name_size);
    size_t name_size = message->name_size;
    __asm__("" : "+r"(name_size)); /* or gcc, knowing that it is short, uses a slow string instruction */
    return mempcpy(at, message_name(message), name_size);
}

/* Does the work of both, for a post whose `info` has its name and nothing else. */
static inline __attribute__((always_inline)) uint8_t *
pack_plain_post(uint8_t *at, struct post_header *last, const struct message *post, uint64_t to) {
    if (to == last->to && memcmp(&post->sender, &last->sender, sizeof last->sender) == 0) {
        memcpy(at, last->bytes, sizeof last->bytes);
    } else {
        last->to = to;
        last->sender = post->sender;
        last->size = (size_t)(pack_header(at, post, to, 0, NULL) - at);
        assert(last->size <= sizeof last->bytes);
        memcpy(last->bytes, at, sizeof last->bytes);
    }
    return pack_name(at + last->size, post);
}

static __attribute__((cold)) void refuse_for_memory(struct actor *actor, struct message *message) {
    struct fault fault;
    fault_format(&fault, ISO_E_LIMIT, "the daemon is out of memory");
    call_refuse(actor, call_detach(message), &fault, false);
    actor_finish_message(actor, message);
}

/* An idle connection frees a large output buffer, so each burst of deliveries grows a new one. Once a burst
 * has outgrown the first allocation, this skips the small steps of that growth. */
static bool reserve_header(struct buffer *out) {
    if (out->capacity - out->size >= MAX_HEADER_SIZE)
        return true;
    return buffer_grow(out, out->size > MAX_HEADER_SIZE ? BURST_CAPACITY : 3 * MAX_HEADER_SIZE);
}

/* The sender could not check a message that came through a pool which this client joined later. */
static __attribute__((noinline)) bool reject_descriptors(struct actor *actor, struct message *message) {
    struct fault fault;
    if (!check_descriptors(actor, message_value(message), "message", &fault))
        return false;
    actor_reject_message(actor, message, &fault);
    return true;
}

static inline __attribute__((always_inline)) void write_delivery(struct connection *connection,
                                                                 struct message *message) {
    struct actor *actor = &connection->client.actor;
    struct buffer *out = &connection->output.bytes;
    bool has_descriptors = message_has_descriptors(message);
    if (has_descriptors && reject_descriptors(actor, message))
        return;
    uint64_t call = message->call ? connection->delivery_count + 1 : 0;
    const struct request *request = message->call;
    if (call && !pending_replies_add(&connection->pending_replies, actor, message, call)) {
        refuse_for_memory(actor, message);
        return;
    }
    connection->delivery_count++;
    if (has_descriptors)
        output_announce_descriptors(&connection->output, message_value(message));
    size_t start = out->size;
    if (reserve_header(out)) {
        uint8_t *at = out->data + start;
        if (!message->name_size)
            at = pack_header(at, message, message->to, call, request);
        else if (call || message->is_retained || message->missed || message->trailer_size)
            at = pack_name(pack_header(at, message, message->to, call, request), message);
        else
            at = pack_plain_post(at, &connection->last_header, message, message->to);
        out->size = (size_t)(at - out->data);
    }
    output_end_frame(&connection->output, start, message_value(message));
    /* The message is written when `output.written` reaches this position. */
    message->context = out->failed ? UINT64_MAX : output_end(&connection->output);
}

static void write_failed_request(struct buffer *out, struct request *request) {
    struct fault fault;
    request_explain(request, &fault);
    struct value data = request_value(request);
    struct address to = {request->port, request->name_size ? request->name : NULL, request->name_size};
    bool is_call = request->kind == REQUEST_CALL;
    struct error_map map = {.code = request->error,
                            .text = request->text ? request->text : fault.text,
                            .to = is_call ? &to : NULL,
                            .data = request->value ? &data : NULL,
                            .is_undelivered = is_call && !request_was_delivered(request),
                            .name = request_error_name(request)};
    result_error(out, request->tag, &map, 0);
}

static __attribute__((noinline)) void write_result(struct connection *connection, struct request *request) {
    struct buffer *out = &connection->output.bytes;
    if (request->kind == REQUEST_CALL && !request->error && call_is_stream(request))
        frame_end(out, frame_begin(out, FRAME_BEGIN, request->tag), 0); /* since it may have had no part */
    if (request->value && value_has_descriptors(request_value(request)))
        output_announce_descriptors(&connection->output, request_value(request));
    if (request->kind == REQUEST_INTERNAL) {
        flow_on_heartbeat(&connection->flow, &connection->client.actor, out);
    } else if (request->error) {
        write_failed_request(out, request);
    } else if (request->kind == REQUEST_LOOKUP) {
        size_t start = result_begin(out, request->tag);
        write_uint(out, request->port);
        frame_end(out, start, 0);
    } else if (output_end_frame(&connection->output, result_begin(out, request->tag),
                                request_value(request))) {
        connection->zero_copy_result = request;
        return;
    }
    request_finish(request);
}

/* Tells the client how a blocked post ended. A blocked call needs no such result, since its request ends. */
static void write_post_outcome(struct buffer *out, const struct blocked_send *post) {
    if (post->error) {
        struct fault fault;
        blocked_send_explain(post, &fault);
        struct address to = {post->port, post->name_size ? post->name : NULL, post->name_size};
        struct error_map map = {fault.code, fault.text, &to, .is_delivered = was_published(post)};
        result_error(out, post->tag, &map, post->tag ? 0 : post->ordinal);
    } else if (post->tag) {
        result_nil(out, post->tag);
    }
}

static __attribute__((noinline)) void finish_blocked_send(struct connection *connection,
                                                          struct blocked_send *blocked) {
    uint64_t start = output_end(&connection->output);
    if (blocked->is_call)
        streams_on_unblocked(connection, blocked);
    else
        write_post_outcome(&connection->output.bytes, blocked);
    connection->flow.has_refused_post |= blocked->error && !blocked->is_call;
    flow_remove_blocked(&connection->flow, blocked);
    blocked_send_free(blocked);
    for (uint64_t id; flow_take_ready_sync(&connection->flow, &connection->client.actor, &id);)
        result_nil(&connection->output.bytes, id);
    unread_results_add(&connection->unread_results, &connection->output, start);
}

static inline __attribute__((always_inline)) enum take_result take_one(struct connection *connection,
                                                                       bool go_idle) {
    struct mail *mail;
    /* Take no messages while a switch to the ring is due, since the switch needs an empty output. */
    bool has_room = output_has_room(&connection->output) && !channel_must_switch_output(&connection->channel);
    enum mail_filter filter = has_room ? ALL_MAIL : SEND_OUTCOMES_ONLY;
    enum take_result taken = actor_take_mail(&connection->client.actor, filter, go_idle, &mail);
    if (taken != TAKE_MAIL)
        return taken;
    if (mail->kind == MAIL_MESSAGE)
        write_delivery(connection, container_of(mail, struct message, mail));
    else if (mail->kind == MAIL_RESULT)
        write_result(connection, container_of(mail, struct request, mail));
    else if (mail->kind == MAIL_PARTS)
        streams_write_parts(connection, call_of_parts(mail));
    else
        finish_blocked_send(connection, container_of(mail, struct blocked_send, mail));
    return taken;
}

void outbound_take_mail(struct connection *connection) {
    while (take_one(connection, false) != TAKE_EMPTY) {
    }
}

/* A post from the feed becomes an unfinished delivery at once, so all earlier ones must have been written. */
static bool can_write_feed(struct connection *connection) {
    const struct actor *actor = &connection->client.actor;
    return connection->sends_reports && !actor->is_saturated && list_is_empty(&actor->in_progress) &&
           output_has_room(&connection->output) && !channel_must_switch_output(&connection->channel);
}

/* Writes entries until the output has a full batch, and returns how many. */
static size_t write_feed(struct connection *connection, const struct feed_entry *entries, size_t count) {
    struct buffer *out = &connection->output.bytes;
    /* A message's cost is more than the size of its frame, so the buffer seldom grows again. */
    buffer_reserve(out, MIN(count * message_cost(entries->shared), OUTPUT_BATCH) + MAX_HEADER_SIZE);
    size_t index = 0;
    for (; index < count && out->size < OUTPUT_BATCH; index++) {
        const struct port *port = entries[index].port;
        struct message *shared = entries[index].shared;
        if (port->mode != PORT_TO_HANDLER || !buffer_reserve(out, MAX_HEADER_SIZE + shared->size) ||
            !unfinished_append(&connection->unfinished, connection->delivery_count + 1, shared, port->id))
            break;
        connection->written_count = ++connection->delivery_count;
        size_t start = out->size;
        uint8_t *value = pack_plain_post(out->data + start, &connection->last_header, shared, port->id);
        memcpy(value, message_value(shared).data, shared->size);
        out->size = (size_t)(value - out->data) + shared->size;
        frame_end(out, start, 0);
    }
    return index;
}

__attribute__((noinline)) void outbound_take_feed(struct connection *connection) {
    struct feed *feed = &connection->feed;
    feed_close(feed, &connection->client.actor);
    size_t count = feed_count(feed), taken = 0;
    while (taken < count && can_write_feed(connection)) {
        taken += write_feed(connection, feed_entries(feed) + taken, count - taken);
        if (output_has_room(&connection->output))
            break;
        outbound_flush(connection);
    }
    if (count)
        feed_clear(feed, &connection->client.actor, taken);
}

bool outbound_go_idle(struct connection *connection) {
    if (relaxed_load(&connection->feed.is_wanted) && output_is_empty(&connection->output) &&
        can_write_feed(connection))
        feed_open(&connection->feed);
    return take_one(connection, true) == TAKE_EMPTY;
}

void outbound_flush(struct connection *connection) {
    struct actor *actor = &connection->client.actor;
    struct output *output = &connection->output;
    if (output->bytes.failed)
        log_rate_limited(&actor->broker->refusal_log, "disconnected %s: limit: out of memory for its output",
                         actor_title(actor).text);
    output_flush(output, &connection->channel);
    if (channel_must_switch_output(&connection->channel) && output_is_empty(output))
        channel_switch_output(&connection->channel);
    reports_on_written(connection, output->written);
    if (connection->zero_copy_result && !output->zero_copy.size) {
        request_finish(connection->zero_copy_result);
        connection->zero_copy_result = NULL;
    }
}
