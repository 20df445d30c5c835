/* Counts and reports what the daemon has refused. Call these with no actor's lock held. */
#pragma once

#include "daemon/actor/broker.h"

/* Counts the refusal and tells the observer. A lack of room is also logged, at a limited rate, and so is
 * any refusal while the daemon stops. */
void record_refusal(struct actor *sender, const struct refused *refused, const struct fault *fault);

/* Sets and returns the error for new work that comes from outside while the daemon stops. */
int refuse_new_work(struct fault *fault);

/* Records that a port could not take a message of the daemon's own. `what` is a phrase such as "a bounce". */
void record_unsent(struct broker *broker, uint64_t port_id, int error, const char *what);

/* Sets and returns the error for a post that follows a refused one, from a sender that stops at a refusal. */
int explain_stop_at_refusal(struct fault *fault);
