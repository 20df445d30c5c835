/* Builds the msgpack map of a request's params. */
#pragma once

#include "client/lib/isoport.h"
#include "proto/frame.h"

/* A zeroed map is empty. It takes 15 keys at most. */
struct param_map {
    struct buffer bytes;
};

/* Adds a key, and returns the buffer to write its value to. */
struct buffer *params_add(struct param_map *params, const char *key);

/* These omit a value of NULL, 0 or false, so that the daemon uses its default or reports the param as
 * missing. */
void params_add_text(struct param_map *params, const char *key, const char *text);
void params_add_uint(struct param_map *params, const char *key, uint64_t value);
void params_add_flag(struct param_map *params, const char *key, bool value);

/* How a port holds a name. A zeroed struct is for a single name. */
struct name_options {
    const char *kind; /* a string constant: "pool", "topic", or NULL */
    unsigned concurrency;
    bool reports_misses;
};

/* The params of the requests that are sent again after a reconnect. */
struct param_map params_for_hello(const char *name, bool stops_at_refusal, bool accepts_descriptors);
struct param_map params_for_open(const char *label);
struct param_map params_for_name(const char *name, iso_port port, struct name_options options);
struct param_map params_for_service(const char *name, iso_port port, struct name_options options,
                                    const struct buffer *interface); /* which may be NULL or empty */
struct param_map params_for_watch(iso_port port, iso_port listener);
