/* An *unlisted* subscription has a topic of its own, which is in no table of names. It counts as a pattern
 * even if it has no star, so it gets the publishes to a name without holding that name. The bridge subscribes
 * in this way for plain NATS clients, and for another node's captures. */
#pragma once

#include "daemon/topic/exchange.h"

/* With the registry held: subscribes the port to a valid name or pattern. The subscription ends with
 * member_leave, or when the port closes. */
int subscribe_unlisted(struct port *port, const char *pattern, bool reports_misses, struct member **out,
                       struct fault *fault);
