/* What the methods for isolates and those for the supervisor need of each other. */
#pragma once

#include "daemon/service/service.h"

/* With the registry held: the one living isolate that the param `id` or `name` gives. */
int invocation_isolate(struct invocation *invocation, struct isolate **out);

/* `stop` with a name: every instance of a configured isolate. */
int stop_configured(struct invocation *invocation);
