/* What stands here for a name or a port on another node: a hub, whose one member is that node's peer.
 *
 * A port's route has the port's own id, so a message needs no rewriting, and a port is the same wherever it
 * travels. It lasts until the node says that the port has closed, and outlives a session. A name's route
 * holds `name@node` in the name server, and lasts while it is in use. All of this needs the bridge's lock. */
#pragma once

#include "daemon/cluster/peer.h"
#include "daemon/delivery/address.h"
#include "daemon/dispatch/hub.h"

struct route {
    struct hub hub;
    struct peer *peer;
    bool is_open;
    struct list link;

    /* A name's. */
    uint8_t name_size; /* without the node; 0 for a port */
    bool is_asking;    /* whether the node has the name */
    unsigned idle_beats;
    uint64_t holder; /* the port that had it */
};

/* NULL for any other hub. */
struct route *route_of(struct actor *actor);

/* Finds or makes it, and gives its name and port, both retained. */
int route_for_name(struct bridge *bridge, const struct remote_name *wanted, struct name **name,
                   struct port **port, struct fault *fault);

/* Does nothing if the id is known here. */
int route_add_port(struct bridge *bridge, const char *node, uint64_t id, struct fault *fault);

/* The node has said that this port of its own has closed. */
void route_note_gone(struct peer *peer, uint64_t id, const char *reason);

/* Has posts wait until the node has said again whether it has the name. Nothing for a port's route. */
void route_doubt(struct route *route);

/* Its answer: the holder, or else `fault`. */
void route_confirm(struct route *route, uint64_t holder, const struct fault *fault);

void route_close_idle(struct peer *peer);
void route_close_all(struct peer *peer);

/* At the start of a session. */
void route_resume_all(struct peer *peer);

/* At its end, first and last. In between, what the routes had accepted is bounced. */
void route_refuse_all(struct peer *peer, const struct fault *fault);
void route_announce_loss(struct peer *peer, const struct fault *fault);
