/* What a client that reconnects has asked the daemon to keep: its ports, and their names and watches. Lists
 * keep the order of asking, and trees of tsearch find each item. */
#pragma once

#include "client/lib/isoport.h"
#include "proto/list.h"

struct held_port {
    iso_port id;
    char *label;
    iso_port reopened_as; /* while restoring; 0 if the daemon refused */
    struct list link;
    struct list claims; /* by their port_link */
};

/* A name that a port holds, or a watch that it listens to. */
struct claim {
    struct held_port *port;
    char *name;       /* NULL for a watch */
    const char *kind; /* a constant; NULL for a single holder */
    unsigned concurrency;
    iso_port watched;
    iso_message *refusal; /* while restoring */
    struct list link, port_link;
};

struct holdings {
    struct list ports, claims;
    size_t watch_count;
    void *port_tree, *claim_tree;
    void *reopened_tree; /* while restoring: the ports by their new ids */
};

static inline struct held_port *held_port_of(struct list *link) {
    return container_of(link, struct held_port, link);
}

static inline struct claim *claim_of(struct list *link) {
    return container_of(link, struct claim, link);
}

void holdings_init(struct holdings *holdings);
void holdings_deinit(struct holdings *holdings);

/* Each copies its text, and is false if there is no memory. A name or a watch is kept only for a port that is
 * here, since no other can be restored. */
bool holdings_add_port(struct holdings *holdings, iso_port id, const char *label);
bool holdings_add_name(struct holdings *holdings, const char *name, iso_port port, const char *kind,
                       unsigned concurrency);
bool holdings_add_watch(struct holdings *holdings, iso_port port, iso_port listener);

/* Each is false if there was none. A port takes its names and watches along, and `port` 0 is any holder. */
bool holdings_remove_port(struct holdings *holdings, iso_port id);
bool holdings_remove_name(struct holdings *holdings, const char *name, iso_port port);
bool holdings_remove_watch(struct holdings *holdings, iso_port port, iso_port listener);

/* While restoring. False if there is no memory. */
bool holdings_note_reopened(struct holdings *holdings, struct held_port *port, iso_port new_id);

/* While restoring: the id that a reopened port had. Any other comes back unchanged. */
iso_port holdings_old_id(const struct holdings *holdings, iso_port new_id);

/* Ends a restoration: ports take their new ids, and what was refused goes. */
void holdings_commit(struct holdings *holdings);

/* Forgets the answers of a restoration that did not finish. */
void holdings_roll_back(struct holdings *holdings);
