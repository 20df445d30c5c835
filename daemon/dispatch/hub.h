/* A hub stands for a name that is more than one port's: a pool, a topic, or a name that a configured isolate
 * provides. It is an actor with one port, so a send to it is bounded, waits and is refused like any other.
 *
 * It has no runner. Whoever queues a message, adds a member or finishes a member's work passes on what can be
 * passed on, in order, under the hub's lock. So senders only ever wait here, and not at a member, and what a
 * member has not started can come back when it dies. */
#pragma once

#include "daemon/actor/broker.h"
#include "daemon/actor/name.h"
#include "daemon/actor/port.h"

/* Whom a name is reserved for. */
struct provider {
    const char *name;
    struct actor *supervisor;
    atomic_bool is_wanted; /* raised before a poke of the supervisor, when a summoning hub has a message */
};

/* Changed under the registry and the hub's lock, but for the heap and `summons`, which the lock guards. */
struct hub {
    struct actor actor;
    struct port *port;
    struct name *name; /* retained */
    enum name_kind kind;
    bool is_topic; /* never changes, so senders read it without a lock */
    struct list members;
    struct pqueue takers; /* the members that are not stopping, least loaded first */
    struct provider *provider;
    char *refusal; /* why a provided name takes no messages, or NULL */
    bool summons;

    /* A route stands for a name or a port on another node, and its one member is that node's actor. */
    bool is_route;       /* never changes */
    bool is_unconfirmed; /* it is `stopping` only until the node says whether it has the name */
    int fate;            /* otherwise, the error that goes with `refusal` */
};

struct member {
    struct hub *hub;   /* kept by a reference to its port */
    struct port *port; /* NULL once it has left; it is freed with its last work */
    struct list hub_link, port_link;
    struct list stalled_link; /* under its owner's lock */

    /* The index's. */
    struct table_entry by_port, by_owner;
    struct list sibling_link;

    /* Under the hub's lock. */
    struct pqueue_node load;
    uint32_t concurrency; /* 0 for no limit */
    uint32_t work, calls; /* messages given to it and not finished; the calls among them */
    uint32_t missed;
    struct account *payer; /* its owner's, retained, if it left with work: it keeps the hub until that ends */
    size_t window, work_bytes; /* a route's member is given only so much at once; 0 for any other */
    bool is_taking;
};

static inline struct hub *hub_of(struct actor *actor) {
    return container_of(actor, struct hub, actor);
}

static inline bool actor_is_route(const struct actor *actor) {
    return actor->ops->is_hub && container_of(actor, const struct hub, actor)->is_route;
}

/* With the receiver's lock held: what a sender who can wait has to fit into. A route has such a sender wait
 * for its window, since its later sends by other routes, and its replies, would pass what it left queued. */
struct room {
    uint64_t used, size;
};

static inline struct room room_for_waiters(struct actor *receiver) {
    if (!actor_is_route(receiver) || list_is_empty(&hub_of(receiver)->members))
        return (struct room){receiver->mailbox.used, receiver->broker->limits.mailbox_size};
    struct member *member = container_of(hub_of(receiver)->members.next, struct member, hub_link);
    return (struct room){receiver->mailbox.used + member->work_bytes, member->window};
}

/* An empty one takes any message: a window may be smaller than one, and a reload can shrink a mailbox. */
static inline bool room_takes(struct room room, size_t cost) {
    return !room.used || room.used + cost <= room.size;
}

/* With the hub's lock held, after queueing a message. */
void hub_dispatch_and_unlock(struct hub *hub);

struct work_done {
    uint32_t messages, calls; /* the second are among the first */
    size_t cost;              /* counts for a window */
};

/* With no actor's lock held: posts' events have ended, or calls are answered. */
void hub_finish_work(struct member *member, struct work_done done);

/* With the owner's lock held, which it may let go of for a moment: its mailbox has gained room. */
void hub_offer_room(struct actor *owner);

/* Why a send found the hub `stopping`. */
int hub_refuse(struct hub *hub, struct fault *fault);

/* With the registry held: takes from a dead actor's backlog what a provided name should get back. */
void hub_take_back(struct list *backlog);

/* For member.c, with the hub's lock held: has the heap follow a change in the member. */
void hub_rank(struct member *member);

/* Likewise: passes the whole queue to this member, room or not. */
void hub_empty_into(struct member *member);

/* What a member costs whoever pays for it, beyond itself. Any member may be the one that keeps the hub. */
static inline size_t hub_cost(const struct hub *hub) {
    return sizeof *hub + sizeof(struct port) + sizeof(struct name) + 2 * (size_t)hub->name->size;
}
