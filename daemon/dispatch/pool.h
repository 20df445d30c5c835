/* A pool gives each message to one member: the one with the fewest messages in flight, among those that are
 * below their concurrency. */
#pragma once

#include "daemon/dispatch/hub.h"

extern const struct hub_ops pool_ops;

/* The pool's hub_ops.dispatch_one, which other kinds of hub may use too. */
bool pool_dispatch_one(struct hub *hub);
