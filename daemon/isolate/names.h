/* Registers names for isolates. The usual reason that a name is taken is that somebody has edited a script
 * and spawned it again, so the error says what to do instead. */
#pragma once

#include "daemon/dispatch/registration.h"

/* Like name_register, for a port of an isolate, and for that isolate's runner. */
int isolate_register_name(struct port *port, const struct registration *registration, struct fault *fault);
