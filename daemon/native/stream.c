#include "daemon/native/stream.h"

#include "daemon/delivery/call.h"
#include "daemon/delivery/cancel_wait.h"
#include "daemon/delivery/stream.h"
#include "daemon/native/reply.h"

#include <inttypes.h>

/* Emitting. A call's `callee_tag` is what its last part costs beside the overhead, if that found no room,
 * and otherwise 0. */

int isom_emit(isom_self *self, isom_ticket call, const void *data, size_t size) {
    if (!call)
        return refuse_argument("a post has no caller to emit to");
    struct request *request;
    struct value part;
    int error = reply_require_call(self, call, &request);
    if (error || (error = check_message(data, size, &part)))
        return error;
    error = stream_emit(request, part, &this_event.fault);
    request->callee_tag = error == ISO_E_FULL ? part_cost(part) - PART_OVERHEAD : 0;
    if (error != ISO_E_FULL)
        return error;
    return fault_set(&this_event.fault, error,
                     "the stream's reader has no room for the part; go on from isom_await_room");
}

/* A call without a stream, such as a job, always has room. */
static int begin_wait(isom_self *self, enum ticket_kind kind, struct request *call, struct request **out) {
    if (kind == TICKET_ON_CANCEL)
        return cancel_wait_begin(self_actor(self), call, out, &this_event.fault);
    if (!call->stream)
        return request_timer(self_actor(self), 0, out, &this_event.fault);
    struct value part = {.size = (uint32_t)call->callee_tag};
    return stream_await_room(self_actor(self), call, part, out, &this_event.fault);
}

static int defer_and_wait(isom_self *self, enum ticket_kind kind, isom_ticket call, struct callback callback,
                          isom_ticket *out) {
    struct request *request, *wait;
    int error = check_handler(callback.function);
    if (error || (error = reply_require_call(self, call, &request)))
        return error;
    struct ticket *ticket = ticket_new(self, callback);
    if (!ticket)
        return ISO_E_LIMIT;
    if ((error = begin_wait(self, kind, request, &wait))) {
        isom_free(self, ticket);
        return error;
    }
    if ((error = isom_defer(self, call))) {
        request_finish(wait);
        isom_free(self, ticket);
        return error;
    }
    ticket->kind = kind;
    ticket->call = call;
    ticket_issue(self, ticket, wait, out);
    return 0;
}

int isom_await_room(isom_self *self, isom_ticket call, isom_handler *handler, void *context,
                    isom_ticket *out) {
    return defer_and_wait(self, TICKET_ROOM, call, (struct callback){handler, context}, out);
}

int isom_on_cancel(isom_self *self, isom_ticket call, isom_handler *handler, void *context,
                   isom_ticket *out) {
    if (!call)
        return refuse_argument("a post cannot be cancelled");
    return defer_and_wait(self, TICKET_ON_CANCEL, call, (struct callback){handler, context}, out);
}

bool isom_is_cancelled(isom_self *self, isom_ticket call) {
    const struct request *request = reply_find_call(self, call);
    return call && (!request || call_is_cancelled(request));
}

/* Reading. Each part is an event of its own, so a pause, a blocked send and other mail come between parts. */

static void queue_next_part(struct request *call) {
    lock_acquire(&call->owner->lock);
    stream_announce_and_unlock(call->stream);
}

struct message *reading_take_part(struct ticket *ticket) {
    struct message *part = ticket->is_held ? NULL : stream_take_part(ticket->request);
    if (part) {
        stream_report_read(ticket->request, part_cost(message_value(part)));
        queue_next_part(ticket->request);
    }
    return part;
}

static int set_held(isom_self *self, isom_ticket number, bool is_held) {
    struct ticket *ticket = ticket_find(self, number);
    if (!ticket || ticket->kind != TICKET_STREAM)
        return refuse_argument("ticket %" PRIu64 " is not an open stream from isom_stream", number);
    if (ticket->is_held && !is_held)
        queue_next_part(ticket->request);
    ticket->is_held = is_held;
    return 0;
}

int isom_hold_stream(isom_self *self, isom_ticket stream) {
    return set_held(self, stream, true);
}

int isom_resume_stream(isom_self *self, isom_ticket stream) {
    return set_held(self, stream, false);
}
