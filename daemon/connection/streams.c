#include "daemon/connection/streams.h"

#include "daemon/connection/reports.h"
#include "daemon/delivery/stream.h"

/* The client as a callee */

static void write_read_frame(struct connection *connection, uint64_t number, size_t cost) {
    struct buffer *out = &connection->output.bytes;
    size_t start = frame_begin(out, FRAME_READ, number);
    write_uint(out, cost);
    frame_end(out, start, 0);
}

int streams_on_part(struct connection *connection, uint64_t number, struct value part, struct fault *fault) {
    struct request *call = pending_replies_find(&connection->pending_replies, number);
    if (call && call->stream && !call->stream->has_emitted)
        reports_drop_descriptors(connection, number);
    int error = call ? stream_emit(call, part, fault) : ISO_E_CLOSED;
    if (!error && call->job_id)
        write_read_frame(connection, number, part_cost(part));
    if (error == ISO_E_INVALID && !call->job_id && call_takes_parts(call)) {
        request_abort(call, error, fault->text); /* the caller does not accept the part's descriptors */
        return 0;
    }
    if (error == ISO_E_FULL)
        return fault_set(fault, error, "a stream may have only %d bytes unread", STREAM_WINDOW);
    return error == ISO_E_CLOSED ? 0 : error;
}

void streams_on_begin(struct connection *connection, uint64_t number) {
    struct request *call = pending_replies_find(&connection->pending_replies, number);
    if (call && call->stream && call_takes_parts(call))
        request_begin_stream(call);
}

void streams_on_call_change(struct actor *actor, struct request *call) {
    struct connection *connection = connection_of(actor);
    struct buffer *out = &connection->output.bytes;
    size_t cost;
    if (!call->callee_tag) /* the client has returned the call, or the daemon has refused it unwritten */
        return;
    if (relaxed_load(&call->state) & REQUEST_CANCELLED) {
        frame_end(out, frame_begin(out, FRAME_CANCEL, call->callee_tag), 0);
        reports_drop_descriptors(connection, call->callee_tag);
        /* The daemon's stop waits for unfinished deliveries, and must not wait for a stream. */
        if (call_is_stream(call) && broker_is_stopping(actor->broker))
            reports_on_answer(connection, call->callee_tag, NULL, 0);
    } else if (!request_has_ended(call) && (cost = stream_take_read_cost(call))) {
        write_read_frame(connection, call->callee_tag, cost);
    }
}

/* The client as a caller. Few calls are ever looked up by their ids, so calls enter the table only at the
 * next search. */

/* The client chooses its ids, so the hash needs a secret key. */
static uint64_t hash_of_id(const struct connection *connection, uint64_t id) {
    return name_hash(&connection->client.actor.broker->names, (const char *)&id, sizeof id);
}

static void remove_from_table(struct request *call) {
    table_remove(&connection_of(call->owner)->calls_by_id, &call->by_tag);
}

/* Requests are in the order of their beginnings, so those that an earlier search has seen come first. */
static void add_new_calls(struct connection *connection) {
    struct actor *actor = &connection->client.actor;
    lock_scope(&actor->lock);
    list_for_each_reverse (request, &actor->requests, struct request, mail.link) {
        if (request->was_searched)
            break;
        request->was_searched = true;
        uint64_t hash = hash_of_id(connection, request->tag);
        /* Calls that share an id would make one long chain, and no frame could tell them apart. */
        struct request *twin = table_get(&connection->calls_by_id, hash, struct request, by_tag);
        if (request->kind != REQUEST_CALL || (twin && !request_has_ended(twin)))
            continue;
        if (twin) {
            remove_from_table(twin);
            twin->on_finish = NULL;
        }
        request->on_finish = remove_from_table;
        table_add(&connection->calls_by_id, &request->by_tag, hash);
    }
}

static struct request *find_call(struct connection *connection, uint64_t id) {
    add_new_calls(connection);
    return table_get(&connection->calls_by_id, hash_of_id(connection, id), struct request, by_tag);
}

void streams_on_read(struct connection *connection, uint64_t id, uint64_t cost) {
    struct request *call = find_call(connection, id);
    if (call && call->stream)
        stream_report_read(call, cost);
}

/* A message that waits for room would go on holding the connection's window, so it is withdrawn. */
void streams_on_cancel(struct connection *connection, uint64_t id) {
    struct request *call = find_call(connection, id);
    if (!call)
        return;
    struct fault fault;
    fault_format(&fault, ISO_E_CLOSED, "the call was cancelled");
    request_abort(call, fault.code, fault.text);
    if (call->blocked)
        blocked_send_cancel(call->blocked, &fault);
}

/* A call that is not found now is never found, so it does not matter that its pointer goes stale. */
void streams_on_unblocked(struct connection *connection, const struct blocked_send *blocked) {
    struct request *call = find_call(connection, blocked->tag);
    if (call && call->blocked == blocked)
        call->blocked = NULL;
}

/* The window bounds what this adds to the output. */
void streams_write_parts(struct connection *connection, struct request *call) {
    struct output *output = &connection->output;
    for (struct message *part; !output->batch && (part = stream_take_part(call));) {
        if (message_has_descriptors(part))
            output_announce_descriptors(output, message_value(part));
        if (output_end_frame(output, frame_begin(&output->bytes, FRAME_PART, call->tag), message_value(part)))
            output_copy_value(output);
        message_free(part);
    }
    if (output->batch)
        stream_put_back(call);
}
