/* The state of a name transfer (name_transfer.h). It is under the registry. */
#pragma once

#include "daemon/actor/broker.h"

struct name_transfer {
    struct actor *from;
    struct table claims;
};

struct name_claim {
    struct table_entry entry;
    struct name *name; /* retained */
    struct port *port; /* retained */
    uint32_t concurrency;
    const struct port *old_port; /* the member that `port` has replaced, or NULL; only for comparing */
};

/* A claim on the name by the open port with this id, or by any open port if `port_id` is 0. */
static inline struct name_claim *name_claim_find(struct name_transfer *transfer, const struct name *name,
                                                 uint64_t port_id) {
    table_for_each_match (claim, &transfer->claims, name->entry.hash, struct name_claim, entry)
        if (claim->name == name && !relaxed_load(&claim->port->closed) &&
            (!port_id || claim->port->id == port_id))
            return claim;
    return NULL;
}
