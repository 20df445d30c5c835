/* The descriptors in a module's messages, which it names by local numbers (proto/descriptor.h). */
#pragma once

#include "daemon/actor/value.h"

/* Does the work of check_value for a value that may hold descriptors. `*value` becomes a copy that points to
 * the daemon's own duplicates. It lasts until the next such call, or descriptors_forget_import. */
int descriptors_import(struct value *value);

/* Call this at the end of each event. */
void descriptors_forget_import(void);
