/* A stream is a call whose callee *emits* parts before its answer. The caller is its *reader*.
 *
 * Parts wait in the call's struct stream, and take no room in the reader's mailbox, so a stream that nobody
 * reads holds up no other mail. What bounds them is the window: a part counts as unread from its emit until
 * the reader's program has it. The stream itself goes into the reader's mailbox, as MAIL_PARTS, when it gets
 * a part and had none. That mail needs no finishing. The call's result follows its last part, but a reader
 * that takes parts at its own pace may get the result first, and takes the rest before it calls
 * request_finish. */
#pragma once

#include "daemon/delivery/request.h"
#include "proto/frame.h"

static inline size_t part_cost(struct value part) {
    size_t descriptors = part.referenced_size ? value_list_descriptors(part, NULL) : 0;
    return (size_t)part.size + part.referenced_size + PART_OVERHEAD + descriptors * PART_DESCRIPTOR_COST;
}

/* For the callee's runner, which has taken the call and not answered it. */

/* Whether stream_emit can succeed, as far as the kind of call decides that. */
static inline bool call_takes_parts(const struct request *call) {
    return call->job_id || (call->stream && (!call->method_size || call_is_stream(call)));
}

/* Queues a copy of the part for the reader. A job's part becomes its progress instead. The errors are:
 * - ISO_E_FULL if the window has no room for it now;
 * - ISO_E_CLOSED if the call is cancelled, also if this part has ended it because the reader has no memory;
 * - ISO_E_INVALID unless call_takes_parts; ISO_E_TOO_LARGE or ISO_E_LIMIT as for a reply. */
int stream_emit(struct request *call, struct value part, struct fault *fault);

/* Sets and returns that ISO_E_CLOSED. */
int stream_refuse_cancelled(struct fault *fault);

/* After ISO_E_FULL: begins a request that ends, without an error, when it is worth trying the part again.
 * That is when the reader has made room, and when the call is cancelled or answered. */
int stream_await_room(struct actor *callee, struct request *call, struct value part, struct request **out,
                      struct fault *fault);

/* For a callee that relays parts, in its operation on_call_change: the cost of the parts that have been read
 * since it last asked. */
size_t stream_take_read_cost(struct request *call);

/* Ends the requests of stream_await_room. The functions that answer a call and take mail do this. */
void stream_wake_emitters(struct request *call);

/* For the reader's runner. */

static inline struct request *call_of_parts(const struct mail *mail) {
    return container_of(mail, const struct stream, mail)->call;
}

/* Takes the oldest part, or returns NULL. The caller frees it. It still counts as unread. */
struct message *stream_take_part(struct request *call);

/* For a reader that must stop taking parts for now: any that are left come as mail again, before the call's
 * result. */
void stream_put_back(struct request *call);

/* The program has read parts that were taken, and whose part_cost adds up to this. */
void stream_report_read(struct request *call, uint64_t cost);

/* For any thread that holds no actor's lock. These end open streams with ISO_E_CLOSED, and with `why` as the
 * error's text. */

/* Ends those that the actor emits to, and those that it reads. It needs the registry. */
void streams_close_all(struct actor *actor, const char *why);

/* Ends those that an isolate emits to. */
void streams_close_emitted(struct actor *callee, const char *why);

/* Ends those that the actor reads and that are marked `is_read_by_handler`. Only its runner may call this. */
void streams_close_for_handlers(struct actor *reader, const char *why);
