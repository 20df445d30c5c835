#include "daemon/connection/methods.h"

#include "daemon/connection/reserve.h"
#include "daemon/connection/result.h"
#include "daemon/service/access/access.h"
#include "daemon/service/methods/methods.h"
#include "proto/frame.h"

#include <inttypes.h>

struct request_frame {
    struct invocation invocation;
    uint64_t id;
    size_t start;     /* of its result, in the output */
    bool is_deferred; /* a sync that is answered later */
};

static int hello(struct invocation *invocation) {
    struct connection *connection = connection_of(invocation->caller);
    const union params *params = &invocation->params;
    if (!connection->awaits_hello)
        return fault_set(invocation->fault, ISO_E_INVALID, "this connection has said hello already");
    if (params->version.uint != PROTOCOL_VERSION)
        return fault_set(invocation->fault, ISO_E_INVALID,
                         "hello: this daemon speaks version %d of the protocol, not %" PRIu64,
                         PROTOCOL_VERSION, params->version.uint);
    if (param_is_given(&params->name))
        client_set_name(&connection->client, (const char *)params->name.bytes, params->name.size);
    timer_cancel(&invocation->caller->broker->timers, &connection->hello_timer);
    connection->awaits_hello = false;
    connection->sends_reports = param_flag(&params->reports, false);
    connection->accepts_descriptors = param_flag(&params->descriptors, false);
    invocation->caller->stops_at_refusal = param_flag(&params->stop_at_refusal, false);

    const struct limits *limits = &invocation->caller->broker->limits;
    struct buffer *out = invocation->out;
    connection->announced_message_size = limits->message_size;
    bool wants_starts = connection->sends_reports && connection->client.program.is_supervised;
    write_map(out, 7 + wants_starts);
    if (wants_starts) {
        write_text(out, "report_starts");
        write_bool(out, true);
    }
    put_number(out, "version", PROTOCOL_VERSION);
    put_number(out, "id", invocation->caller->identity.id);
    put_number(out, "message_size", connection->announced_message_size);
    put_number(out, "mailbox_size", limits->mailbox_size);
    put_number(out, "window", FLOW_WINDOW);
    put_number(out, "send_timeout_ms", limits->send_timeout);
    put_number(out, "call_timeout_ms", limits->call_timeout);
    return 0;
}

static int sync_sends(struct invocation *invocation) {
    struct request_frame *frame = container_of(invocation, struct request_frame, invocation);
    struct flow *flow = &connection_of(invocation->caller)->flow;
    frame->is_deferred = !list_is_empty(&flow->blocked_sends);
    return frame->is_deferred ? flow_defer_sync(flow, invocation->caller, frame->id, invocation->fault) : 0;
}

static int throttle(struct invocation *invocation) {
    invocation->caller->is_saturated = invocation->params.on.boolean;
    return 0;
}

/* Passes the memfd as the batch of the result, so that the client can tell it from other descriptors. */
static void announce_rings(struct connection *connection, struct request_frame *frame) {
    struct output *output = &connection->output;
    buffer_truncate(&output->bytes, frame->start);
    output_copy_value(output);
    output_announce_rings(output, connection->channel.descriptor_to_send);
    connection->channel.descriptor_to_send = -1;
    frame->start = result_begin(&output->bytes, frame->id);
}

static int share_memory(struct invocation *invocation) {
    struct connection *connection = connection_of(invocation->caller);
    if (connection->output.batch)
        return fault_set(invocation->fault, ISO_E_LIMIT, "no rings while descriptors wait for this client");
    int error = channel_offer_rings(&connection->channel, invocation->fault);
    if (error)
        return error;
    if (connection->accepts_descriptors)
        announce_rings(connection, container_of(invocation, struct request_frame, invocation));
    write_map(invocation->out, 1);
    put_number(invocation->out, "ring_size", CHANNEL_RING_SIZE);
    return 0;
}

static int caller(struct invocation *invocation) {
    uint64_t number = invocation->params.call.uint;
    struct request *call = pending_replies_find(&connection_of(invocation->caller)->pending_replies, number);
    if (!call)
        return fault_set(invocation->fault, ISO_E_NOT_FOUND,
                         "caller: this client has no unanswered call with the number %" PRIu64, number);
    const struct credentials *credentials;
    int error = access_find_caller(call, &credentials, invocation->fault);
    if (error)
        return error;
    struct buffer *out = invocation->out;
    write_map(out, 3);
    put_number(out, "uid", credentials->uid);
    write_text(out, "gid");
    if (credentials->gid_is_unmapped)
        write_nil(out);
    else
        write_uint(out, credentials->gid);
    write_text(out, "groups");
    write_array(out, (uint32_t)credentials->group_count);
    for (size_t index = 0; index < credentials->group_count; index++)
        write_uint(out, credentials->groups[index]);
    return 0;
}

static const struct method connection_methods[] = {
    {{"hello", PARAM(version), PARAM(name) | PARAM(reports) | PARAM(stop_at_refusal) | PARAM(descriptors)},
     hello,
     NEED_ANY_RULE},
    {{"sync", 0, 0}, sync_sends, NEED_NOTHING},
    {{"throttle", PARAM(on), 0}, throttle, NEED_NOTHING},
    {{"caller", PARAM(call), 0}, caller, NEED_NOTHING},
    {{"share_memory", 0, 0}, share_memory, NEED_ANY_RULE},
    {.invoke = NULL},
};

static bool is_method(struct reader request, const char *name) {
    struct token method;
    return reader_next(&request, &method) && token_equals(&method, name);
}

bool method_is_hello(uint64_t frame_kind, struct reader request) {
    return frame_kind == FRAME_REQUEST && is_method(request, "hello");
}

int method_invoke(struct connection *connection, uint64_t id, struct reader *request, struct fault *fault) {
    /* This is fatal, so that a client that reconnects tries again, and does not give its name up. */
    if (connection->has_used_reserve && is_method(*request, "register") &&
        reserve_check_ordinary(connection, fault)) {
        connection_fail(connection, fault);
        return 0;
    }
    struct buffer *out = &connection->output.bytes;
    size_t start = result_begin(out, id), value_start = out->size;
    if (out->failed)
        return fault_no_memory(fault);
    struct request_frame frame = {
        .invocation = {connection->loop->service, &connection->client.actor, .out = out, .fault = fault},
        .id = id,
        .start = start};
    int error = service_invoke(&frame.invocation, connection_methods, request);
    if (frame.invocation.pending)
        frame.invocation.pending->tag = id;
    if (error || frame.invocation.pending || frame.is_deferred) {
        buffer_truncate(out, start);
        return error;
    }
    if (out->size == value_start)
        write_nil(out);
    frame_end(out, frame.start, 0);
    return 0;
}
