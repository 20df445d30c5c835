/* Resolves an address, which is a port id or a name, to a port. */
#pragma once

#include "daemon/actor/broker.h"

struct address {
    uint64_t port;    /* used if `name` is NULL */
    const char *name; /* a local name, or `name@node` */
    size_t name_size;
};

/* A parsed `name@node`. */
struct remote_name {
    const char *text;
    size_t size;               /* of the whole text */
    size_t name_size;          /* of the part before the @ */
    char node[NODE_LIMIT + 1]; /* empty for a name on this machine, whether or not the text gave the node */
};

struct enqueue;

/* What the lower layers ask of the bridge to other machines. They ask only after a name was not found here,
 * so a send within the machine pays nothing for it. */
struct cluster_hooks {
    const char *node; /* this machine's name */

    /* With no lock held: finds or makes the local proxy for a remote name. Both outputs are retained. */
    int (*find_route)(struct cluster_hooks *hooks, const struct remote_name *wanted, struct name **name,
                      struct port **port, struct fault *fault);

    /* On the lookup's runner: asks the other node, and calls request_begin unless it fails. */
    int (*look_up)(struct cluster_hooks *hooks, const struct remote_name *wanted, struct request *lookup,
                   struct fault *fault);

    /* On the caller's runner, with no lock held: queue_enqueue for a job that it has checked, and a queue on
     * another node. */
    int (*enqueue)(struct cluster_hooks *hooks, struct actor *caller, const struct remote_name *queue,
                   const struct enqueue *job, struct request **out, struct fault *fault);

    /* With the registry held: a topic has gained or lost a subscriber on this machine. */
    void (*on_topic_change)(struct cluster_hooks *hooks, const struct name *name);

    /* Under any lock but a leaf: whether `export` matches any name that this name or pattern does. */
    bool (*overlaps_export)(struct cluster_hooks *hooks, const char *pattern);
};

/* Checks and splits a name that may have an @ in it. */
int address_parse(const struct broker *broker, const char *text, size_t size, struct remote_name *out,
                  struct fault *fault);

/* Whether the text is a valid name on another node. */
bool name_is_remote(const struct broker *broker, const char *text, size_t size);

/* Whether a cached destination is still where `to` leads. The id of a closed port can come into use again,
 * because the proxy for a remote port is made anew when its node returns. */
static inline bool address_leads_to(const struct address *to, struct destination cached) {
    if (!to->name)
        return cached.port && cached.port->id == to->port && !relaxed_load(&cached.port->closed);
    return cached.name && relaxed_load(&cached.name->port) == cached.port &&
           cached.name->size == to->name_size && memcmp(cached.name->text, to->name, cached.name->size) == 0;
}

/* The slow path of address_resolve: puts the destination first in the sender's cache. */
__attribute__((noinline)) int address_cache_fill(struct actor *sender, const struct address *to,
                                                 struct fault *fault);
void address_cache_clear(struct actor *sender);

/* For the sender's runner, with no lock held. The result is borrowed from the sender's cache, and is valid
 * until that actor resolves another address. */
static inline int address_resolve(struct actor *sender, const struct address *to, struct destination *out,
                                  struct fault *fault) {
    int error = address_leads_to(to, sender->address_cache[0]) ? 0 : address_cache_fill(sender, to, fault);
    *out =
        (struct destination){sender->address_cache[0].port, to->name ? sender->address_cache[0].name : NULL};
    return error;
}
