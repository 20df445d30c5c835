/* Service methods, for the library's own files. */
#pragma once

#include "client/lib/pump.h"

/* A map of params under construction. An argument of 0 or NULL is left out, which lets the daemon choose its
 * default or name what is missing. A zeroed one is empty. */
struct params {
    struct buffer bytes;
};

/* Adds a key, and gives the buffer to write its value to. A map takes 15 keys at most. */
struct buffer *params_add(struct params *params, const char *key);
void params_add_text(struct params *params, const char *key, const char *text);
void params_add_uint(struct params *params, const char *key, uint64_t value);

/* For what a reconnect asks again. */
struct params params_to_open(const char *label);
struct params params_to_register(const char *name, iso_port port, const char *kind, unsigned concurrency);
struct params params_to_watch(iso_port port, iso_port listener);

/* Sends a request and waits for its result, which goes to `out` unless that is NULL. Frees `params`. */
int request_run(iso_client *client, const char *method, struct params *params, int timeout_ms,
                iso_message **out);

/* The same for a method that gives an integer, a port or a capability. `out` may be NULL. */
int request_number(iso_client *client, const char *method, struct params *params, int timeout_ms,
                   uint64_t *out);
