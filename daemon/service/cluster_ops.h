/* What the service asks of the bridge to other machines, with no lock held but the settings'. */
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
    uint64_t id;         /* of the actor that is the sender of what comes from it */
    uint64_t round_trip; /* 0 if it is not known */
    uint64_t counts[NODE_COUNTS];
    char server[SERVER_ADDRESS_LIMIT + 1], note[sizeof((struct fault){0}).text]; /* each may be empty */
};

struct cluster_ops {
    /* The configuration's `export` holds from now on. */
    void (*apply)(struct cluster_ops *view, struct config *config);

    /* Appends a struct node_stats for each node, by rising id. */
    void (*describe)(struct cluster_ops *view, struct buffer *figures);
};
