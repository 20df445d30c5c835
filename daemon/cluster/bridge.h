/* The bridge to other machines.
 *
 *     sender -> route -> peer -> stream -> link -> NATS -> link -> stream -> peer -> receiver
 *
 * Each other node is an actor here, a *peer*, with a stream of records each way. What comes from the node is
 * posted with the peer as its sender. Each remote name or port has a *route*: a hub whose only member is the
 * peer. Senders wait at the route, which gives the peer only so much that the far side has not accepted; so
 * a slow receiver slows nobody but its own senders, and all that goes to a node is still in one order.
 * One more actor, the *gateway*, stands for plain NATS clients, and keeps the time.
 *
 * One lock guards all of it, and whoever holds that is the runner of the bridge's actors. It comes after
 * the settings' and before the registry. Nobody blocks under it. Every function here needs it. */
#pragma once

#include "daemon/actor/broker.h"
#include "daemon/cluster/link.h"
#include "daemon/delivery/address.h"
#include "daemon/service/cluster_ops.h"

enum {
    BEATS_OF_SILENCE = 6, /* in the configuration's `timeout`. Counting beats forgives a stall of our own */
    MAIL_AT_ONCE = 2048,  /* in one turn, which may be on the loop */
};

struct traffic {
    uint64_t sent, received, sent_bytes, received_bytes; /* messages, and their size inside NATS */
    uint64_t lost, gaps;
};

struct bridge {
    struct lock lock;
    struct broker *broker;
    struct config *config, *latest; /* retained: that of the start, and the one whose `export` holds */
    struct cluster_hooks abroad;
    struct cluster_ops view;
    bool is_stopping;
    unsigned actor_count; /* that have yet to retire */

    struct link *link;
    struct link_listener listener;
    bool is_connected;
    size_t max_payload; /* 0 until a connection has brought its first message */
    char server[SERVER_ADDRESS_LIMIT + 1], trouble[sizeof((struct fault){0}).text];
    struct denial {
        struct fault fault;
        uint64_t until; /* the beat from which the permission is taken to have been given */
    } denials[PERMISSION_COUNT];

    struct hello self;
    uint64_t round_trip;                   /* to the server; 0 until a hello has come back */
    unsigned quiet_beats;                  /* since anything came from it */
    unsigned twin_beats, elder_twin_beats; /* for how many more a daemon of our name is taken to be there */

    struct actor *gateway;
    struct port *gateway_port;
    struct traffic plain;

    struct timer timer;
    uint64_t beats, next_beat, receipts_due;

    struct table peers_by_name;
    struct list peers;
    struct list stirred; /* peers that may have something to send */

    struct table announced_topics;
    struct table changed_topics; /* under the registry */
    struct log_limiter log;
};

static inline const struct config_cluster *bridge_config(const struct bridge *bridge) {
    return &bridge->config->cluster;
}

/* Whether messages wait until the new connection's max_payload is known. */
static inline bool bridge_awaits_max_payload(const struct bridge *bridge) {
    return bridge->is_connected && !bridge->max_payload;
}

bool bridge_exports(const struct bridge *bridge, const char *name, size_t size);

/* ISO_E_NOT_FOUND, or ISO_E_INVALID, unless it is exported. */
int bridge_check_export(const struct bridge *bridge, const char *name, size_t size, struct fault *fault);

/* Makes one of the bridge's actors, with its one port. If it fails, the actor still has to retire. */
int bridge_init_actor(struct bridge *bridge, struct actor *actor, const struct actor_ops *type,
                      const char *name, struct port **port, struct fault *fault);

/* Its next turn is then to call bridge_retire_actor. */
void bridge_close_actor(struct actor *actor);
void bridge_retire_actor(struct bridge *bridge, struct actor *actor);

/* Does what the time, or a change of topics, calls for. */
void bridge_attend(struct bridge *bridge);

/* Has every peer send its receipts soon. */
void bridge_expect_receipts(struct bridge *bridge);

/* Sends what the stirred peers have, and lets go of the lock. */
void bridge_unlock(struct bridge *bridge);
