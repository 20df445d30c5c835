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

/* Gives the name and the members of a hub that is about to close to a *parked* pool, which refuses every
 * message as not found, with `cause`. That pool closes with its last member, unless a successor takes it
 * over. This does nothing if the hub has no members. */
void hub_park_members(struct hub *hub, const char *cause);

static inline bool hub_is_parked(const struct hub *hub) {
    return hub->kind == NAME_POOL && !hub->provider && hub->refusal_code == ISO_E_NOT_FOUND;
}
