#include "daemon/connection/frames.h"

#include "daemon/connection/methods.h"
#include "daemon/connection/reports.h"
#include "daemon/connection/result.h"
#include "daemon/connection/streams.h"
#include "daemon/delivery/call.h"
#include "daemon/delivery/lifecycle.h"
#include "daemon/delivery/refusal.h"
#include "daemon/service/access/access.h"
#include "daemon/topic/publish.h"
#include "proto/frame.h"
#include "proto/utf8.h"
#include "proto/validate.h"

#include <inttypes.h>
#include <stdio.h>

enum { REQUEST_COST = 512 }; /* a request counts against a batch as this many more bytes */

struct frame {
    uint64_t kind, id;
    uint32_t element_count;
    size_t size;
    struct reader rest;
};

static int check_header(const struct frame *frame, struct fault *fault) {
    if (frame->kind < FRAME_REQUEST || frame->kind > FRAME_CALL)
        return fault_set(fault, ISO_E_INVALID, "a client sends frames of kind 1 to 4, not %" PRIu64,
                         frame->kind);
    uint32_t expected = frame_element_count((enum frame_kind)frame->kind);
    if (frame->element_count != expected)
        return fault_set(fault, ISO_E_INVALID,
                         "a frame of kind %" PRIu64 " has %" PRIu32 " elements, not %" PRIu32, frame->kind,
                         expected, frame->element_count);
    return 0;
}

/* Validates a value in the present frame, and gives it the descriptors that it names. */
static int accept_value(struct connection *connection, struct value *value, struct fault *fault) {
    return connection->batch
               ? frame_batch_import(connection->batch, &connection->channel.received, value, fault)
               : validate_message(value->data, value->size, fault);
}

static int read_rest_as_message(struct connection *connection, struct frame *frame, struct value *value,
                                struct fault *fault) {
    *value = value_of(frame->rest.at, reader_left(&frame->rest));
    return accept_value(connection, value, fault);
}

static int read_address(struct reader *reader, struct address *to, struct fault *fault) {
    struct token token;
    bool is_whole = reader_next(reader, &token);
    if (is_whole && token.type == TOKEN_STR)
        *to = (struct address){.name = (const char *)token.bytes, .name_size = token.size};
    else if (is_whole && (token.type == TOKEN_UINT || token.type == TOKEN_PORT))
        *to = (struct address){.port = token.uint};
    else
        return fault_set(fault, ISO_E_INVALID, "`to` must be a name, a port id or a port value");
    return 0;
}

#define SEND_OPTIONS (PARAM(timeout_ms) | PARAM(method) | PARAM(bounce) | PARAM(optional))

/* Reads the options of most messages to a service, which are a method and nothing else. For any others
 * it reads nothing, and returns false. */
static bool take_only_method(struct reader *reader, struct identifier *method) {
    static const char start[] = "\x81\xa6method"; /* a map of one pair, and its key */
    if (reader_left(reader) < strlen(start) || memcmp(reader->at, start, strlen(start)) != 0)
        return false;
    struct reader rest = {reader->at + strlen(start), reader->end};
    struct token name;
    if (!reader_expect(&rest, &name, TOKEN_STR) || !utf8_is_valid(name.bytes, name.size))
        return false;
    *method = (struct identifier){(const char *)name.bytes, name.size};
    *reader = rest;
    return true;
}

static int read_options(struct actor *sender, struct frame *frame, struct send *send, enum post_mode *mode,
                        struct fault *fault) {
    static const struct signature post = {"a post", 0, SEND_OPTIONS | PARAM(publish) | PARAM(retain)},
                                  call = {"a call", 0, SEND_OPTIONS | PARAM(stream)};
    if (reader_take_nil(&frame->rest) || take_only_method(&frame->rest, &send->method))
        return 0;
    union params options;
    int error =
        params_read(&frame->rest, frame->kind == FRAME_POST ? &post : &call, "option", &options, fault);
    if (error)
        return error;
    send->timeout_ms = param_timeout(&options.timeout_ms, TIMEOUT_DEFAULT);
    send->method = (struct identifier){(const char *)options.method.bytes, options.method.size};
    send->takes_parts = param_flag(&options.stream, false);
    send->optional = param_flag(&options.optional, false);
    *mode = param_flag(&options.retain, false)    ? POST_RETAIN
            : param_flag(&options.publish, false) ? POST_PUBLISH
                                                  : POST_PLAIN;
    send->bounce = options.bounce.uint;
    return param_is_given(&options.bounce)
               ? port_find_own(sender, send->bounce, &(struct port *){NULL}, fault)
               : 0;
}

static void refuse_send(struct connection *connection, const struct frame *frame, const struct address *to,
                        const struct fault *fault) {
    bool is_call = frame->kind == FRAME_CALL;
    connection->flow.has_refused_post |= !is_call;
    struct error_map map = {fault->code, fault->text, to, .is_undelivered = is_call};
    result_error(&connection->output.bytes, frame->id, &map,
                 is_call || frame->id ? 0 : connection->post_count);
}

static inline __attribute__((always_inline)) void handle_send(struct connection *connection,
                                                              struct frame *frame) {
    struct actor *sender = &connection->client.actor;
    struct buffer *out = &connection->output.bytes;
    bool is_call = frame->kind == FRAME_CALL;
    connection->post_count += !is_call;
    struct send send = {.timeout_ms = TIMEOUT_DEFAULT};
    enum post_mode mode = POST_PLAIN;
    struct blocked_send *blocked = NULL;
    struct request *call = NULL;
    struct fault fault;
    int error = check_header(frame, &fault);
    if (!error)
        error = read_address(&frame->rest, &send.to, &fault);
    bool has_address = !error;
    if (!error)
        error = read_options(sender, frame, &send, &mode, &fault);
    if (!error)
        error = read_rest_as_message(connection, frame, &send.value, &fault);
    if (!error && connection->stopping.step)
        error = stopping_check_send(connection, frame->size, &fault);
    if (!error && !is_call)
        error = flow_check_post(&connection->flow, sender, &send.to, &fault);
    if (error)
        record_refusal(sender, &(struct refused){0}, &fault);
    else
        error = access_check_send(&connection->client, &send, &fault);
    if (!error)
        error = is_call ? send_call(sender, &send, &call, &blocked, &fault)
                        : post_or_publish(sender, &send, mode, &blocked, &fault);

    if (call) {
        call->tag = frame->id;
        call->blocked = blocked;
    }
    if (error) {
        refuse_send(connection, frame, has_address ? &send.to : NULL, &fault);
    } else if (blocked) {
        blocked->tag = frame->id;
        blocked->ordinal = connection->post_count;
        flow_add_blocked(&connection->flow, blocked, frame->size);
        if (connection->sends_reports)
            flow_start_heartbeat(&connection->flow, sender);
    } else if (frame->id && !is_call) {
        result_nil(out, frame->id);
    }
}

/* The error in a callee's reply. Every other key is ignored, and so is `code`. */
struct reply_error {
    bool is_present;
    struct token text, name;
    struct value data;
};

static int read_reply_error(struct connection *connection, struct reader *reader, struct reply_error *error,
                            struct fault *fault) {
    struct token map;
    if (reader_take_nil(reader))
        return 0;
    if (!reader_expect(reader, &map, TOKEN_MAP))
        return fault_set(fault, ISO_E_INVALID, "its error must be a map or nil");
    error->is_present = true;
    for (uint32_t pair = 0; pair < map.size; pair++) {
        struct token key;
        bool has_key = reader_expect(reader, &key, TOKEN_STR);
        struct reader value = *reader;
        if (!has_key || !reader_skip(reader))
            return fault_set(fault, ISO_E_INVALID, "its error is malformed");
        if (token_equals(&key, "message"))
            reader_next(&value, &error->text);
        else if (token_equals(&key, "name"))
            reader_next(&value, &error->name);
        else if (token_equals(&key, "data"))
            error->data = value_of(value.at, (size_t)(reader->at - value.at));
    }
    return error->data.data ? accept_value(connection, &error->data, fault) : 0;
}

/* Ends the delivery that an answer names, with an error. */
static void fail_delivery(struct connection *connection, uint64_t number, const char *text, size_t size,
                          const struct value *data) {
    reports_on_answer(connection, number, text, size);
    struct request *call = pending_replies_take(&connection->pending_replies, number);
    if (call)
        call_fail(&connection->client.actor, call, text, size, data);
}

/* The frame's id is the daemon's, so no result can refuse a bad answer. Its delivery fails instead. */
static void refuse_answer(struct connection *connection, uint64_t number, const char *verdict,
                          const struct fault *fault) {
    char text[sizeof fault->text + 64];
    snprintf(text, sizeof text, "the callee's answer %s: %s", verdict, fault->text);
    fail_delivery(connection, number, text, strlen(text), NULL);
}

/* The callee has not ended the call, so it hears of that as of a cancellation. */
static void refuse_part(struct connection *connection, uint64_t number, const struct fault *fault) {
    const struct request *call = pending_replies_find(&connection->pending_replies, number);
    if (!call || call_is_cancelled(call))
        return;
    char text[sizeof fault->text + 64];
    snprintf(text, sizeof text, "the callee's part was refused: %s", fault->text);
    fail_delivery(connection, number, text, strlen(text), NULL);
    frame_end(&connection->output.bytes, frame_begin(&connection->output.bytes, FRAME_CANCEL, number), 0);
}

static int name_failure(struct connection *connection, uint64_t number, const struct token *name,
                        struct fault *fault) {
    struct request *call =
        name->type == TOKEN_STR ? pending_replies_find(&connection->pending_replies, number) : NULL;
    return call ? call_name_failure(call, (struct identifier){(const char *)name->bytes, name->size}, fault)
                : 0;
}

static void handle_reply(struct connection *connection, struct frame *frame) {
    static const char unexplained[] = "the callee failed, and did not say why";
    struct reply_error error = {0};
    struct value reply;
    struct fault fault;
    if (check_header(frame, &fault) || read_reply_error(connection, &frame->rest, &error, &fault) ||
        read_rest_as_message(connection, frame, &reply, &fault) ||
        name_failure(connection, frame->id, &error.name, &fault)) {
        refuse_answer(connection, frame->id, "is invalid", &fault);
        return;
    }
    const struct value *data = error.data.data ? &error.data : NULL;
    if (!error.is_present) {
        reports_on_answer(connection, frame->id, NULL, 0);
        struct request *call = pending_replies_take(&connection->pending_replies, frame->id);
        if (call)
            call_reply(&connection->client.actor, call, reply);
    } else if (error.text.type == TOKEN_STR) {
        fail_delivery(connection, frame->id, (const char *)error.text.bytes, error.text.size, data);
    } else {
        fail_delivery(connection, frame->id, unexplained, sizeof unexplained - 1, data);
    }
}

static void handle_request(struct connection *connection, struct frame *frame) {
    struct fault fault;
    int error = check_header(frame, &fault);
    if (!error && connection->stopping.step)
        error = stopping_check_request(connection, frame->size, frame->rest, &fault);
    if (!error)
        error = method_invoke(connection, frame->id, &frame->rest, &fault);
    if (error && connection->awaits_hello)
        connection_fail(connection, &fault);
    else if (error)
        result_error(&connection->output.bytes, frame->id,
                     &(struct error_map){.code = error, .text = fault.text}, 0);
}

static void switch_input(struct connection *connection) {
    connection->channel.reads_ring = true;
    connection->input.size = connection->input_start; /* any further bytes were wake-ups */
    relaxed_store(&connection->client.transport, "shm");
}

static inline __attribute__((always_inline)) bool read_header(struct frame *frame) {
    /* Most posts begin with an array of up to 15 elements and two integers, each of which is one byte. */
    const uint8_t *at = frame->rest.at;
    if (reader_left(&frame->rest) >= 3 && at[0] >= 0x92 && at[0] <= 0x9f && (at[1] | at[2]) <= INT8_MAX) {
        frame->element_count = at[0] & 0x0f;
        frame->kind = at[1];
        frame->id = at[2];
        frame->rest.at += 3;
        return true;
    }
    struct token array, kind, id;
    if (!reader_expect(&frame->rest, &array, TOKEN_ARRAY) || array.size < 2 ||
        !reader_expect(&frame->rest, &kind, TOKEN_UINT) || !reader_expect(&frame->rest, &id, TOKEN_UINT))
        return false;
    frame->element_count = array.size;
    frame->kind = kind.uint;
    frame->id = id.uint;
    return true;
}

static void refuse_connection(struct connection *connection, const char *why) {
    struct fault fault;
    fault_format(&fault, ISO_E_INVALID, "%s", why);
    connection_fail(connection, &fault);
}

/* Returns the work that it has done. No result could refuse a malformed report, so that is fatal. */
static size_t handle_report(struct connection *connection, struct frame *frame) {
    struct token last;
    if (frame->element_count != frame_element_count(FRAME_FINISHED) ||
        !reader_expect(&frame->rest, &last, TOKEN_UINT) || reader_left(&frame->rest)) {
        refuse_connection(connection, "a frame of kind 7 or 8 is an array of three unsigned integers");
        return 0;
    }
    return frame->kind == FRAME_FINISHED ? reports_on_finished(connection, frame->id, last.uint)
                                         : reports_on_return(connection, frame->id, last.uint);
}

static void handle_stream_frame(struct connection *connection, struct frame *frame) {
    struct token cost = {0};
    struct value part;
    struct fault fault;
    bool is_whole = frame->element_count == frame_element_count((enum frame_kind)frame->kind) &&
                    (frame->kind != FRAME_READ || reader_expect(&frame->rest, &cost, TOKEN_UINT));
    if (!is_whole || (frame->kind != FRAME_PART && reader_left(&frame->rest)))
        refuse_connection(
            connection,
            "a frame of kind 10 to 13 is [10, call, part], [11, id, bytes], [12, id] or [13, call]");
    else if (frame->kind == FRAME_READ)
        streams_on_read(connection, frame->id, cost.uint);
    else if (frame->kind == FRAME_CANCEL)
        streams_on_cancel(connection, frame->id);
    else if (frame->kind == FRAME_BEGIN)
        streams_on_begin(connection, frame->id);
    else if (read_rest_as_message(connection, frame, &part, &fault) ||
             streams_on_part(connection, frame->id, part, &fault))
        refuse_part(connection, frame->id, &fault);
}

static void handle_start(struct connection *connection, struct frame *frame) {
    if (frame->element_count != frame_element_count(FRAME_START) || reader_left(&frame->rest))
        refuse_connection(connection, "a frame of kind 15 is an array of two unsigned integers");
    else
        reports_on_start(connection, frame->id);
}

/* The batch itself is taken before the next frame is handled, in inbound.c. */
static void handle_descriptors(struct connection *connection, const struct frame *frame) {
    struct fault fault;
    if (frame->element_count != frame_element_count(FRAME_DESCRIPTORS) || reader_left(&frame->rest) ||
        frame->id > KERNEL_MAX_DESCRIPTORS) {
        refuse_connection(connection, "a frame of kind 14 is [14, count], with a count of descriptors");
    } else if (connection->batch) {
        refuse_connection(connection, "a frame of kind 14 must not follow another");
    } else if (!(connection->batch = frame_batch_new((size_t)frame->id))) {
        (void)fault_no_memory(&fault);
        connection_fail(connection, &fault);
    }
}

size_t frame_handle(struct connection *connection, struct reader body) {
    struct frame frame = {.size = FRAME_PREFIX_SIZE + reader_left(&body), .rest = body};
    size_t output_before = connection->output.bytes.size, work = 0;
    if (!read_header(&frame)) {
        refuse_connection(connection, "a frame must be a msgpack array that starts with a kind and an id");
    } else if (connection->awaits_hello && !method_is_hello(frame.kind, frame.rest)) {
        refuse_connection(connection, "the first frame must be a request for hello");
    } else if (frame.kind == FRAME_POST || frame.kind == FRAME_CALL) {
        handle_send(connection, &frame);
    } else if (frame.kind == FRAME_RESULT) {
        handle_reply(connection, &frame);
    } else if (connection->sends_reports && (frame.kind == FRAME_FINISHED || frame.kind == FRAME_RETURN)) {
        return handle_report(connection, &frame);
    } else if (connection->sends_reports && frame.kind == FRAME_START) {
        handle_start(connection, &frame);
    } else if (frame.kind >= FRAME_PART && frame.kind <= FRAME_BEGIN) {
        handle_stream_frame(connection, &frame);
    } else if (frame.kind == FRAME_DESCRIPTORS) {
        handle_descriptors(connection, &frame);
    } else if (frame.kind == FRAME_SWITCH && connection->channel.rings.memory &&
               !connection->channel.reads_ring) {
        switch_input(connection);
    } else {
        handle_request(connection, &frame);
        work = REQUEST_COST;
    }
    return work + connection->output.bytes.size - output_before;
}

bool frame_is_pending_reply(struct connection *connection, struct reader head) {
    struct frame frame = {.rest = head};
    return read_header(&frame) && (frame.kind == FRAME_RESULT || frame.kind == FRAME_PART) &&
           pending_replies_find(&connection->pending_replies, frame.id);
}

bool frame_may_follow_blocked(struct connection *connection, struct reader head) {
    struct frame frame = {.rest = head};
    struct address to;
    return read_header(&frame) && frame.kind == FRAME_POST &&
           !read_address(&frame.rest, &to, &(struct fault){0}) && flow_may_follow(&connection->flow, &to);
}

/* No result can refuse such a frame, and a large one is malformed. */
static bool holds_only_numbers(const struct connection *connection, const struct frame *frame) {
    bool is_report =
        frame->kind == FRAME_FINISHED || frame->kind == FRAME_RETURN || frame->kind == FRAME_START;
    return is_report ? connection->sends_reports
                     : frame->kind >= FRAME_READ && frame->kind <= FRAME_DESCRIPTORS;
}

void frame_refuse(struct connection *connection, struct reader head, struct fault *fault) {
    struct actor *client = &connection->client.actor;
    struct frame frame = {.rest = head};
    if (!read_header(&frame) || connection->awaits_hello || holds_only_numbers(connection, &frame)) {
        connection_fail(connection, fault);
    } else if (frame.kind == FRAME_POST || frame.kind == FRAME_CALL) {
        struct address to;
        bool has_address = !read_address(&frame.rest, &to, &(struct fault){0});
        connection->post_count += frame.kind == FRAME_POST;
        record_refusal(client, &(struct refused){0}, fault);
        refuse_send(connection, &frame, has_address ? &to : NULL, fault);
    } else if (frame.kind == FRAME_RESULT) {
        refuse_answer(connection, frame.id, "was refused", fault);
    } else if (frame.kind == FRAME_PART) {
        refuse_part(connection, frame.id, fault);
    } else {
        result_error(&connection->output.bytes, frame.id,
                     &(struct error_map){.code = fault->code, .text = fault->text}, 0);
    }
}
