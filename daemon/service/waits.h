/* Who waits on whom: for an answer, for room, or for a name. All of it needs the registry, and looks at a
 * bounded number of calls however many there are. */
#pragma once

#include "daemon/actor/actor.h"
#include "daemon/service/tally.h"

/* "isolate", "client", or for a hub "name". */
static inline const char *handler_kind(const struct handler *handler) {
    return handler->type->noun;
}

/* Adds `id`, `kind` and `name`. */
void tally_handler(struct tally *map, const struct handler *handler);

/* Adds `waits_on`, `waited_on_by` and `cycle`. */
void tally_waits(struct tally *map, struct handler *handler);
