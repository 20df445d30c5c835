/* Finds which actors wait on which: for a reply, for room in a mailbox, or for a name. It all needs the
 * registry, and examines a bounded number of calls, however many there are. */
#pragma once

#include "daemon/actor/actor.h"
#include "daemon/service/builder.h"

/* Adds the keys `id`, `kind` and `name`. `actor` may be NULL. */
void describe_identity(struct container_builder *map, const struct actor *actor);

/* Adds the keys `waits_on`, `waited_on_by` and `cycle`. */
void describe_waits(struct container_builder *map, struct actor *actor);
