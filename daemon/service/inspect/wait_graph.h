/* Who waits on whom: for an answer, for room, or for a name. All of it needs the registry, and looks at a
 * bounded number of calls however many there are. */
#pragma once

#include "daemon/actor/actor.h"
#include "daemon/service/inspect/builder.h"

/* "isolate", "client", or for a hub "name". */
static inline const char *actor_kind(const struct actor *actor) {
    return actor->ops->noun;
}

/* Adds `id`, `kind` and `name`. */
void tally_actor(struct tally *map, const struct actor *actor);

/* Adds `blocked_on`, `waited_on_by` and `cycle`. */
void tally_waits(struct tally *map, struct actor *actor);
