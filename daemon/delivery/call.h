/* The callee's side of a call. The callee's runner answers each call that it has taken exactly once, and the
 * pointer is invalid afterwards. It is harmless to answer a call that has timed out, or whose caller has
 * gone. */
#pragma once

#include "daemon/delivery/request.h"

/* Takes the call out of a message, so that it can be answered after the message is finished. NULL for
 * a post. */
static inline struct request *call_detach(struct message *message) {
    struct request *call = message->call;
    message->call = NULL;
    return call;
}

/* Answers with a value. A value past message_size ends the call with ISO_E_TOO_LARGE instead. */
void call_reply(struct actor *callee, struct request *call, struct value value);

/* Answers with ISO_E_FAILED. `text` may be any bytes. `data` is NULL, or a value that goes with the error. */
void call_fail(struct actor *callee, struct request *call, const char *text, size_t text_size,
               const struct value *data);

/* Gives a name to the failure that the callee is about to answer with. Returns ISO_E_INVALID unless that is
 * an identifier. */
int call_name_failure(struct request *call, struct identifier name, struct fault *fault);

/* Whether nobody waits for the answer any more: the caller has cancelled the call, timed out or gone. */
static inline bool call_is_cancelled(const struct request *call) {
    return request_has_ended(call);
}

/* Keeps the callee's close from ending this call. The runner must answer it before it destroys the callee. */
void call_exempt_from_close(struct actor *callee, struct request *call);

/* For a callee that relays calls: answers with an error that happened further along. */
void call_refuse(struct actor *callee, struct request *call, const struct fault *fault, bool was_delivered);

/* Ends any request as call_reply would, or as call_fail would if `text` is not NULL. */
void request_end_with_result(struct request *request, const char *text, size_t text_size,
                             const struct value *value);

/* With the callee's lock held: records that the callee has taken the message's call. Returns false instead if
 * the call has ended in the queue. */
bool call_deliver(struct actor *callee, struct message *message);

/* With no actor's lock held: undoes call_deliver and call_detach, for a call that nobody has seen. */
void call_undeliver(struct actor *callee, struct message *message, struct request *call);

/* For the callee's runner: whether a caller still waits for one of its answers, apart from those of streams.
 * The callee is woken when a call is cancelled. */
bool call_has_waiting_caller(struct actor *callee);

/* With no actor's lock held: ends with ISO_E_CLOSED every call on `calls`, a list of the callee or of its
 * port. A callee that lives on and relays its calls hears of each as of a cancellation. */
void call_close_all(struct actor *callee, struct list *calls);
