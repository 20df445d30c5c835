/* Requests to the daemon's service methods, for the other API files. */
#pragma once

#include "client/lib/frame/params.h"
#include "client/lib/session/io.h"

/* Sends a request and waits for its result, which goes to `out` unless that is NULL. Frees `params`. */
int request_run(iso_client *client, const char *method, struct param_map params, int timeout_ms,
                iso_message **out);

/* Calls request_run for a method that returns an integer, a port or a capability. `out` may be NULL. */
int request_number(iso_client *client, const char *method, struct param_map params, int timeout_ms,
                   uint64_t *out);

/* As request_run, for a method that waits for the disk, and so has no timeout unless the daemon is frozen.
 * `wait_ms` is how long the params tell the daemon to wait for something else, or ISO_FOREVER. */
int request_run_slow(iso_client *client, const char *method, struct param_map params, int wait_ms,
                     iso_message **out);

/* Sends a request, or with `may_batch` may only buffer it, and sets `*out` to its ticket. */
int request_start(iso_client *client, const char *method, const void *params, size_t size, int timeout_ms,
                  bool may_batch, iso_ticket *out);
