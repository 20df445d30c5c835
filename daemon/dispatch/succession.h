/* Hands a pool or a provided name over to a hub of another kind, its *successor*, without losing a message.
 */
#pragma once

#include "daemon/dispatch/hub.h"

/* These need the registry. */

static inline bool hub_can_hand_over(const struct hub *hub) {
    return !hub_is_queue(hub) && (hub->provider || hub->kind == NAME_POOL);
}

/* The name must lead to the successor already. The successor gets the hub's provider and members, and the
 * messages that its operation `adopt` takes. The members get the other messages, whatever their concurrency.
 * The hub then closes, and `cause` tells those who still send to its port. */
void hub_hand_over(struct hub *hub, struct hub *successor, const char *cause);
