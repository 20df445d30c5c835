/* A receipt makes a publisher wait for work that its publish has left, such as the commits of the queues that
 * capture it. To the publisher that is a deferred send, which ends with the first failure, if there is any.
 */
#pragma once

#include "daemon/delivery/blocked_send.h"

struct receipt {
    struct blocked_send *send;
    unsigned outstanding; /* the parts of the work that have not ended; under the exchange's lock */
    struct fault failure; /* its code is 0 while there is none; under that lock */
};

/* Whether a blocked send is one that a receipt has deferred. Subscribers have it, whatever its outcome is. */
bool was_published(const struct blocked_send *send);

/* Returns NULL if out of memory. The message's port must be the exchange's. */
struct receipt *receipt_new(const struct send_attempt *attempt);

/* With the exchange's lock held, once the work is handed out. If any is outstanding, this defers the send and
 * returns it. Otherwise it frees the receipt and returns NULL. `failure` is an earlier one, or NULL. */
struct blocked_send *receipt_await(struct receipt *receipt, const struct fault *failure);

/* With no actor's lock held: one part of the work has ended. `failure` may be NULL. */
void receipt_end_part(struct receipt *receipt, const struct fault *failure);
