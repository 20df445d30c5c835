/* The bridge connects this daemon to those on other machines, called nodes. This is its shared state.
 *
 *     sender -> route -> peer -> stream -> link -> NATS -> link -> stream -> peer -> receiver
 *
 * Each other node is an actor here, a *peer*, which is the local sender of every message from that node. Each
 * remote name or port has a *route*: a hub whose only member is the peer. Senders block at the route, which
 * limits the bytes that the node has not confirmed. So a slow receiver slows only its own senders, and yet
 * all that goes to one node shares one ordered stream. The *link* is the connection to NATS. One more actor,
 * the *gateway*, represents plain NATS clients, which are programs that use NATS and not isoport.
 *
 * One lock guards the whole bridge, and whoever holds it is the runner of the bridge's actors. Nobody blocks
 * while holding it. Every function in state/ and relay/ needs it, unless its comment says otherwise. */
#pragma once

#include "daemon/cluster/nats/link.h"
#include "daemon/delivery/address.h"
#include "daemon/service/cluster_ops.h"

enum {
    /* How many heartbeats make up the configuration's `timeout`. Silence is counted in heartbeats and not by
     * the clock, so that a stall of this daemon does not make the others look down. */
    HEARTBEATS_PER_TIMEOUT = 6,
    MAIL_PER_TURN = 2048, /* a turn of a peer or the gateway is bounded, since the event loop may run it */
};

struct traffic {
    uint64_t sent, received, sent_bytes, received_bytes; /* messages, and the size of their NATS payloads */
    uint64_t lost, gaps;
};

/* A daemon whose hellos have a version other than WIRE_VERSION. Here and below, a field that ends in _ttl is
 * a number of heartbeats, which counts down to 0. */
struct other_version {
    uint64_t version;
    unsigned ttl; /* set by each such hello; at 0 there is no such daemon */
    bool was_logged;
};

/* Such as "speaks version 1 of the cluster's protocol, and this node speaks version 2; upgrade ...". */
struct version_note {
    char text[192];
};

struct version_note version_note(const struct other_version *other);

struct bridge {
    struct lock lock;
    struct broker *broker;
    struct config *start_config, *latest_config; /* retained; a reload applies only `export` and `topics` */
    struct lock
        config_lock; /* a leaf; `latest_config` changes under both locks, so either is enough to read it */
    struct cluster_hooks hooks;
    struct cluster_ops ops;
    bool is_stopping;
    unsigned actor_count; /* the peers and the gateway that are not yet destroyed */

    struct nats_link *nats;
    struct link_listener listener;
    bool is_connected;
    size_t max_payload; /* 0 until the connection has brought its first message */
    char server[SERVER_ADDRESS_LIMIT + 1], connection_error[sizeof((struct fault){0}).text];
    struct denial {
        struct fault fault;
        uint64_t until; /* the heartbeat from which the permission no longer counts as missing */
    } denials[PERMISSION_COUNT];

    struct hello self;
    uint64_t round_trip;                /* to the server; 0 until one of this daemon's hellos has come back */
    unsigned silent_heartbeats;         /* since anything came from the server */
    unsigned duplicate_ttl;             /* set by each hello from another daemon with this node's name */
    unsigned standby_ttl;               /* set by such a hello if that daemon is the older one */
    struct other_version other_version; /* of a daemon with this node's name */

    struct actor *gateway;
    struct port *gateway_port; /* NULL once the gateway is closed */
    struct traffic plain_traffic;

    struct timer timer; /* wakes the gateway at the earlier of `next_heartbeat` and `acks_due` */
    uint64_t heartbeats, next_heartbeat, acks_due;

    const struct actor_ops *peer_ops; /* set by cluster.c, so that peer.c need not include session.h */
    struct table peers_by_name;
    struct list peers;
    struct list to_flush; /* the peers that may have something to send */

    /* Sets of names and patterns (relay/name_set.h). */
    struct table announced_topics; /* this node's interest, as the other nodes know it */
    struct table changed_topics;   /* those that topic_sync_changed has to look at; under the registry */
    struct table captured;         /* by the queues here */
    struct table gateway_patterns; /* the entries of `export` to which the gateway has subscribed */
    struct log_limiter log;
};

bool bridge_exports(const struct bridge *bridge, const char *name, size_t size);

/* These two need no lock. The first is the operation `has_right` of the peers and the gateway. The second
 * says whether `export` matches any name that this name or pattern does. */
bool bridge_has_right(struct actor *actor, enum topic_right right, const char *name, size_t size);
bool bridge_overlaps_export(struct bridge *bridge, const char *pattern);

/* Returns 0 if the name is exported, and otherwise ISO_E_NOT_FOUND or ISO_E_INVALID. */
int bridge_check_export(const struct bridge *bridge, const char *name, size_t size, struct fault *fault);

/* Sets up a peer or the gateway, with its one port. Even if this fails, the actor has to be closed. */
int bridge_init_actor(struct bridge *bridge, struct actor *actor, const struct actor_ops *ops,
                      const char *name, struct port **port, struct fault *fault);

/* Closes and wakes the actor. Its next turn must call bridge_destroy_actor. */
void bridge_close_actor(struct actor *actor);
void bridge_destroy_actor(struct bridge *bridge, struct actor *actor);
