/* Blocking requests to the daemon's service methods, for the other API files. */
#pragma once

#include "client/lib/frame/params.h"
#include "client/lib/session/io.h"

/* Sends a request and waits for its result, which goes to `out` unless that is NULL. Frees `params`. */
int request_run(iso_client *client, const char *method, struct param_map params, int timeout_ms,
                iso_message **out);

/* Calls request_run for a method that returns an integer, a port or a capability. `out` may be NULL. */
int request_number(iso_client *client, const char *method, struct param_map params, int timeout_ms,
                   uint64_t *out);
