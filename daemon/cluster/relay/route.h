/* A route is the local proxy for a name or a port on another node: a hub whose one member is the node's peer.
 *
 * A *port route* has the remote port's own id, so messages need no rewriting and an id means the same on
 * every node. It outlives a session, and lasts until the node reports that the port has closed. A *name
 * route* holds the name `name@node`, and lasts while it is in use. */
#pragma once

#include "daemon/cluster/state/peer.h"
#include "daemon/dispatch/hub.h"

struct route {
    struct hub hub;
    struct peer_node *peer;
    bool is_open;
    struct list link;  /* in the peer's `name_routes` or `port_routes` */
    uint8_t name_size; /* of the name without @node; 0 for a port route */

    bool leads_to_queue;   /* it changes under both the bridge's lock and the hub's */
    size_t deferred_bytes; /* the cost of the posts that wait for that queue (queue_post.h); under the hub's
                              lock */

    /* Only a name route uses these. */
    bool is_checking_name; /* it has asked the node whether the name exists, and awaits the answer */
    unsigned idle_heartbeats;
    uint64_t holder; /* the remote port that held the name at the last answer */
};

/* The actor as a route, or NULL if it is not one. */
struct route *route_of(struct actor *actor);

/* Finds or opens the route for a remote name. Both outputs are retained. */
int route_for_name(struct bridge *bridge, const struct remote_name *wanted, struct name **name,
                   struct port **port, struct fault *fault);

/* Opens a route to the port `id` on `node`, unless some port here has that id already. */
int route_add_port(struct bridge *bridge, const char *node, uint64_t id, bool is_queue, struct fault *fault);

/* A lookup of `name`, which is NAME@NODE, has given this port. Access rules need to know that. */
void route_on_found(struct peer_node *peer, uint64_t id, const char *name);

/* Handles the node's report that one of its ports has closed. */
void route_on_port_closed(struct peer_node *peer, uint64_t id, const char *reason);

/* The port is that of a provided name, whose last holder has ended. Its watchers are told, and it stays open.
 */
void route_on_holder_ended(struct peer_node *peer, uint64_t id, const char *reason);

/* Asks the node whether the name exists, and blocks posts until it answers. A port route ignores this. */
void route_check_name(struct route *route);

/* Handles the answer: `holder` is the port that has the name, or else is 0 and `fault` says why. */
void route_on_name_checked(struct route *route, uint64_t holder, bool is_queue, const struct fault *fault);

/* At each heartbeat: closes the name routes that have been unused for the configuration's `timeout`. */
void route_close_idle(struct peer_node *peer);

/* At the start of a session: makes the port routes accept messages again, and watches their ports. */
void route_resume_all(struct peer_node *peer);

/* At the end of a session. The first makes the routes refuse new messages. Once the accepted messages have
 * bounced, the second closes the name routes and notifies the watchers of the port routes. */
void route_refuse_all(struct peer_node *peer, const struct fault *fault);
void route_notify_unreachable(struct peer_node *peer, const struct fault *fault);

/* Closes the remaining routes of a peer that is down. */
void route_close_all(struct peer_node *peer);
