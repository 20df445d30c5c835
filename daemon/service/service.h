/* The daemon's operations, as rows of one method table. A method runs on its caller's runner, which may be
 * the loop, so it never waits: it gives its value at once, or a request that ends with it. */
#pragma once

#include "daemon/service/launcher.h"
#include "daemon/service/params.h"
#include "proto/writer.h"

struct listener;

struct service {
    struct broker *broker;
    const char *socket_path;
    const struct launcher *const *launchers; /* ends with the one that has no suffix */
    struct access *access;
    struct settings *settings;
    struct supervisor *supervisor;
    struct cluster_view *cluster; /* NULL without one */
    /* For a reload, from any thread: makes a deleted socket file again. NULL until the daemon listens. */
    void (*restore_socket)(struct listener *listener);
    struct listener *listener;
};

struct invocation {
    const struct service *service;
    struct actor *caller;
    union params params;
    struct buffer *out;      /* for the value; nothing written means nil */
    struct request *pending; /* set instead, if the value comes later */
    struct fault *fault;
};

struct method {
    struct signature signature;
    int (*invoke)(struct invocation *invocation);
};

/* The parts of the table. Each ends with a zeroed row. */
extern const struct method port_methods[], isolate_methods[], listing_methods[], settings_methods[],
    supervisor_methods[], inspect_methods[], trace_methods[], cluster_methods[];

/* Reads a method's name and its params, which must be all that `request` holds, and runs it if the caller has
 * the right. `own_methods` are the rows that the caller's transport adds to the table. */
int service_invoke(struct invocation *invocation, const struct method *own_methods, struct reader *request);

/* For methods: the caller's own port that a param names, or NULL if the param is absent. */
int invocation_port(struct invocation *invocation, const struct token *param, struct port **out);

/* For methods: one pair of a map. */
static inline void put_number(struct buffer *out, const char *key, uint64_t number) {
    write_text(out, key);
    write_uint(out, number);
}

static inline void put_text(struct buffer *out, const char *key, const char *text) {
    write_text(out, key);
    write_text(out, text);
}
