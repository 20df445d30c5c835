#include "daemon/delivery/stream.h"

#include "daemon/delivery/descriptors.h"
#include "daemon/delivery/send.h"

#include <sys/param.h>

/* Emitting */

static bool has_room(const struct stream *stream, size_t cost) {
    assert(lock_is_held(&stream->call->owner->lock));
    return !stream->unread_cost || stream->unread_cost + cost <= STREAM_WINDOW;
}

int stream_refuse_cancelled(struct fault *fault) {
    return fault_set(fault, ISO_E_CLOSED, "the call is cancelled, so nobody reads its parts");
}

static int refuse_kind(const struct request *call, struct fault *fault) {
    if (call->method_size)
        return fault_set(fault, ISO_E_INVALID,
                         "the method \"%.*s\" cannot emit, since it is not declared to stream",
                         IDENTIFIER_TEXT(call_method(call)));
    return fault_set(fault, ISO_E_INVALID, "the reply is a stream, so the caller must call it as one");
}

/* After an error, the part is still the caller's. */
static int queue_part(struct request *call, struct message *part, struct fault *fault) {
    struct stream *stream = call->stream;
    struct actor *reader = call->owner;
    size_t cost = part_cost(message_value(part));
    lock_acquire(&reader->lock);
    int error = request_has_ended(call) ? stream_refuse_cancelled(fault)
                : !has_room(stream, cost)
                    ? fault_set(fault, ISO_E_FULL, "the stream's reader has no room yet")
                : !fits_quota(reader, cost) ? explain_over_quota(reader, fault)
                                            : 0;
    if (error) {
        lock_release(&reader->lock);
        if (error != ISO_E_LIMIT)
            return error;
        request_abort(call, ISO_E_LIMIT, fault->text);
        return stream_refuse_cancelled(fault);
    }
    bool was_empty = list_is_empty(&stream->parts);
    list_append(&stream->parts, &part->mail.link);
    stream->unread_cost += cost;
    stream_set_queued_cost(stream, stream->queued_cost + cost);
    if (was_empty)
        stream_announce_and_unlock(stream);
    else
        lock_release(&reader->lock);
    return 0;
}

static int emit(struct request *call, struct value part, struct fault *fault) {
    if (!call_takes_parts(call))
        return refuse_kind(call, fault);
    if (request_has_ended(call))
        return stream_refuse_cancelled(fault);
    int error = check_reply_size(call->owner, part, "part", fault);
    if (!error && part.referenced_size)
        error = charge_descriptors_to_caller(call->owner, part, fault);
    if (error)
        return error;
    if (call->job_id)
        return call->owner->ops->take_part(call, part, fault);
    if (!call_is_stream(call))
        request_begin_stream(call);
    call->stream->has_emitted = true;
    struct message *copy = message_new(part, NULL, 0);
    if (!copy)
        return fault_no_memory(fault);
    if ((error = queue_part(call, copy, fault))) {
        value_notify_attachments(part, ATTACHMENT_REFUSED);
        message_free(copy);
    }
    return error;
}

int stream_emit(struct request *call, struct value part, struct fault *fault) {
    int error = emit(call, part, fault);
    if (!error)
        TRACE(call->owner->broker, on_emit, call, part);
    return error;
}

static void stop_waiting(struct request *wait) {
    list_remove(&wait->link);
    request_release(wait->awaited_call);
}

int stream_await_room(struct actor *callee, struct request *call, struct value part, struct request **out,
                      struct fault *fault) {
    int error = request_begin_work(callee, NEVER, out, fault);
    if (error)
        return error;
    struct stream *stream = call->stream;
    (*out)->awaited_call = request_retain(call);
    (*out)->on_finish = stop_waiting;
    list_append(&stream->emitters, &(*out)->link);
    lock_acquire(&call->owner->lock);
    bool must_wait = !request_has_ended(call) && !has_room(stream, part_cost(part));
    stream->callee_waits |= must_wait;
    lock_release(&call->owner->lock);
    if (!must_wait)
        stream_wake_emitters(call);
    return 0;
}

void stream_wake_emitters(struct request *call) {
    for (struct list *link; call->stream && (link = list_pop(&call->stream->emitters));)
        request_end(container_of(link, struct request, link), 0, NULL, NULL);
}

size_t stream_take_read_cost(struct request *call) {
    lock_scope(&call->owner->lock);
    size_t cost = call->stream->read_cost;
    call->stream->read_cost = 0;
    return cost;
}

/* Reading */

struct message *stream_take_part(struct request *call) {
    struct stream *stream = call->stream;
    lock_scope(&call->owner->lock);
    struct list *link = list_pop(&stream->parts);
    if (!link)
        return NULL;
    struct message *part = container_of(link, struct message, mail.link);
    stream_set_queued_cost(stream, stream->queued_cost - part_cost(message_value(part)));
    return part;
}

void stream_put_back(struct request *call) {
    struct stream *stream = call->stream;
    struct list *mailbox = &call->owner->mailbox.normal;
    lock_scope(&call->owner->lock);
    if (list_is_empty(&stream->parts))
        return;
    list_remove(&stream->mail.link);
    if (request_has_ended(call))
        list_prepend(mailbox, &stream->mail.link);
    else
        list_append(mailbox, &stream->mail.link);
}

/* The callee hears of reading in large steps, so that it emits in bursts. It also hears once all is read,
 * since its next part may need the whole window. */
void stream_report_read(struct request *call, uint64_t cost) {
    struct stream *stream = call->stream;
    struct actor *callee = NULL;
    lock_acquire(&call->owner->lock);
    size_t read = (size_t)MIN(cost, stream->unread_cost - stream->queued_cost);
    stream->unread_cost -= read;
    stream->read_cost += read;
    if (read && !request_has_ended(call) && (stream->read_cost >= STREAM_READ_STEP || !stream->unread_cost)) {
        bool relays = call->callee->ops->on_call_change != NULL;
        callee = relays || stream->callee_waits ? actor_retain(call->callee) : NULL;
        stream->callee_waits = false;
        stream->read_cost = relays ? stream->read_cost : 0;
    }
    lock_release(&call->owner->lock);
    if (callee)
        request_tell_callee(request_retain(call), callee);
}

/* Closing */

static void collect(struct buffer *streams, struct request *call) {
    if (call_is_stream(call) && !request_has_ended(call) && buffer_reserve(streams, sizeof(struct request *)))
        buffer_append(streams, &(struct request *){request_retain(call)}, sizeof(struct request *));
}

static void close_collected(struct buffer *streams, const char *why) {
    for (size_t index = 0; index < streams->size / sizeof(struct request *); index++) {
        struct request *call = ((struct request **)(void *)streams->data)[index];
        request_abort(call, ISO_E_CLOSED, why);
        request_release(call);
    }
}

void streams_close_all(struct actor *actor, const char *why) {
    assert(registry_is_held(actor->broker));
    scoped_buffer streams = {0};
    lock_acquire(&actor->lock);
    list_for_each (call, &actor->requests, struct request, mail.link)
        collect(&streams, call);
    list_for_each (call, &actor->calls, struct request, link)
        collect(&streams, call);
    list_for_each (port, &actor->ports, struct port, owner_link)
        list_for_each (call, &port->calls, struct request, link)
            collect(&streams, call);
    lock_release(&actor->lock);
    close_collected(&streams, why);
}

void streams_close_emitted(struct actor *callee, const char *why) {
    assert(callee->ops->calls_outlive_ports);
    scoped_buffer streams = {0};
    lock_acquire(&callee->lock);
    list_for_each (call, &callee->calls, struct request, link)
        collect(&streams, call);
    lock_release(&callee->lock);
    close_collected(&streams, why);
}

void streams_close_for_handlers(struct actor *reader, const char *why) {
    scoped_buffer streams = {0};
    list_for_each (stream, &reader->streams, struct stream, reader_link)
        if (stream->is_read_by_handler)
            collect(&streams, stream->call);
    close_collected(&streams, why);
}
