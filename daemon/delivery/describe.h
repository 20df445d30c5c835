/* Asks for a port's interface. If that cannot be known here and now, the question travels as a call of
 * `describe_method`. So it starts a provider on demand, waits for it, and crosses nodes as any call does. The
 * receiver's code never sees that call. */
#pragma once

#include "daemon/delivery/send.h"

/* For the caller's runner. The request ends with the interface as a map, or with nil if the port has none.
 * `timeout_ms` is as for a call. */
int describe_begin(struct actor *caller, const struct address *to, int64_t timeout_ms, struct request **out,
                   struct fault *fault);
