/* Where a value with descriptors may go, who pays for them, and when those of a call are closed early. */
#pragma once

#include "daemon/delivery/request.h"

int check_descriptors_slow(struct actor *receiver, struct value value, const char *noun, struct fault *fault);

/* Returns an error if the value has descriptors that the receiver does not accept, or too many. `noun` says
 * what the value is, such as "reply". No actor's lock may be held. */
static inline int check_descriptors(struct actor *receiver, struct value value, const char *noun,
                                    struct fault *fault) {
    return __builtin_expect(!value.referenced_size, true)
               ? 0
               : check_descriptors_slow(receiver, value, noun, fault);
}

/* Charges the descriptors of a reply or a part to its caller, if that is a client with a quota. Otherwise a
 * user could make calls, read nothing, and so use up the service's quota. The value has passed
 * check_descriptors. */
int charge_descriptors_to_caller(struct actor *caller, struct value value, struct fault *fault);

/* A call that ends before a callee has taken it leaves its message in some mailbox, perhaps for long. Its
 * descriptors must not stay open for that long, so until the call is taken they belong to the request. */

/* Moves the message's references to the call, which has not ended. Does nothing if out of memory. */
void call_hold_descriptors(struct request *call, struct message *message);

/* Moves them back, when the call has been marked as delivered. */
void call_return_descriptors(struct request *call, struct message *message);

/* Releases them, when the call has been marked as ended, unless it was delivered. */
void call_drop_descriptors(struct request *call);
