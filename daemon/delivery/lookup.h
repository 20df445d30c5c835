/* Looks up the port id that holds a name, and waits for the name to appear if asked to. */
#pragma once

#include "daemon/delivery/request.h"

/* For the actor's runner. If the name is held, this sets `*port_id`. If not, and `wait_ms` is 0, it returns
 * ISO_E_NOT_FOUND. Otherwise it sets `*wait` to a request, which ends with the id in its `port` or with
 * ISO_E_TIMEOUT. The other output is zeroed. A name on another node always gives a request, which may also
 * end with ISO_E_NOT_FOUND or ISO_E_UNREACHABLE. */
int name_lookup(struct actor *actor, const char *text, size_t size, int64_t wait_ms, uint64_t *port_id,
                struct request **wait, struct fault *fault);

/* With the registry held: ends the lookups that wait for a name, now that it has a holder. */
void name_end_lookups(struct name *name);
