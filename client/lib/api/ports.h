/* Registering a name, for the other API files. */
#pragma once

#include "client/lib/frame/params.h"

/* Registers a name, and records it for a reconnect. `interface` is NULL, or msgpack that this may take over,
 * leaving the buffer empty. */
int ports_register(iso_client *client, const char *name, iso_port port, struct name_options options,
                   struct buffer *interface);
