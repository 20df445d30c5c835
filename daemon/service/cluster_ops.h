/* What the service asks of daemon/cluster, which is above it. Callers hold no lock but LOCK_SETTINGS. */
#pragma once

#include "daemon/actor/name.h"
#include "daemon/service/config/config.h"

enum node_count {
    NODE_SENT,
    NODE_RECEIVED,
    NODE_SENT_BYTES,
    NODE_RECEIVED_BYTES,
    NODE_LOST,
    NODE_GAPS,
    NODE_PORTS,
    NODE_UNCONFIRMED_BYTES,
    NODE_COUNTS
};

struct node_stats {
    char name[NODE_LIMIT + 1];
    const char *state;
    bool is_self;
    uint64_t id;         /* of the actor that appears as the sender of this node's messages */
    uint64_t round_trip; /* in nanoseconds; 0 if it is not known */
    uint64_t counts[NODE_COUNTS];
    char server[SERVER_ADDRESS_LIMIT + 1], note[sizeof((struct fault){0}).text]; /* each may be empty */
};

struct cluster_ops {
    /* Puts the configuration's `export` and `topics` into effect. */
    void (*apply)(struct cluster_ops *cluster, struct config *config);

    /* Appends a struct node_stats for each node, in order of id. */
    void (*describe)(struct cluster_ops *cluster, struct buffer *stats);
};
