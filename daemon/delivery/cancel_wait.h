/* Lets an isolate wait for the cancellation of a call that it has taken. These are for its runner. */
#pragma once

#include "daemon/delivery/request.h"

/* Begins a request that ends, without an error, once the call is cancelled or answered. Its `awaited_call` is
 * the call. It takes no slot, so the runtime accounts for it. It does not count as awaited, so it keeps no
 * isolate from ending. */
int cancel_wait_begin(struct actor *callee, struct request *call, struct request **out, struct fault *fault);

/* Ends the call's waits. The functions that answer a call and take mail do this. */
void cancel_waits_end(struct request *call);
