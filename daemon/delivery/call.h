/* The callee's side of a call, for its runner. A call that was taken from the mailbox is answered once, and
 * the pointer is then gone. Answering one that has timed out, or whose caller has left, is harmless. */
#pragma once

#include "daemon/delivery/request.h"

/* Takes the call out of a message, to be answered now or after the message is finished. NULL for a post. */
static inline struct request *call_detach(struct message *message) {
    struct request *call = message->call;
    message->call = NULL;
    return call;
}

/* A value past `message_size` ends the call with ISO_E_TOO_LARGE instead. */
void call_reply(struct actor *callee, struct request *call, struct value value);

/* Ends it with ISO_E_FAILED. `text` is any bytes; `data` is NULL, or the callee's own value. */
void call_fail(struct actor *callee, struct request *call, const char *text, size_t text_size,
               const struct value *data);

/* For one who passes calls on: ends it with what went wrong further along. */
void call_refuse(struct actor *callee, struct request *call, const struct fault *fault, bool was_delivered);

/* Whether nobody waits for the answer any more. */
bool call_has_ended(struct request *call);

/* For the rest of core. */

/* Whether it has timed out. One whose caller has only left was sent all the same. */
bool call_has_expired(struct request *call);

/* Ends any request with a value, or if `text` is not NULL with ISO_E_FAILED. */
void call_settle(struct request *request, const char *text, size_t text_size, const struct value *value);

/* With the callee's lock held: marks a message's call delivered. False if it expired in the queue. */
bool call_deliver(struct actor *callee, struct message *message);

/* An isolate's runner: whether a caller still waits for its answer. If so, the isolate is wake_pending should
 * that call time out or lose its caller. */
bool call_holds_up(struct actor *callee);

/* With no actor's lock held: ends with ISO_E_CLOSED every call on one of the callee's lists. */
void call_close_all(struct actor *callee, struct list *calls);
