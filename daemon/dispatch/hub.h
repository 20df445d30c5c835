/* A hub is an actor with one port that forwards its messages to other ports, its *members*. Pools, topics,
 * provided names and routes to other nodes are hubs. A send to a hub is admitted, blocked or refused like any
 * other.
 *
 * A hub has no turns on a thread, except a last one that destroys it. Whoever queues a message, adds a member
 * or finishes a member's work also dispatches: under the hub's lock, it forwards the oldest messages for as
 * long as the members can take them. So senders block only at the hub, and never at a member. */
#pragma once

#include "daemon/actor/broker.h"
#include "daemon/actor/membership.h"
#include "daemon/base/text_list.h"

enum name_kind { NAME_SINGLE, NAME_POOL, NAME_TOPIC, NAME_QUEUE, NAME_KIND_COUNT };

/* "single", "pool", "topic" and "queue". */
extern const char *const name_kinds[NAME_KIND_COUNT];

/* The fields change under both the registry and the hub's lock, unless a comment says otherwise. */
struct hub {
    struct actor actor;
    struct port *port;
    struct name *name;   /* retained; NULL for a route to a remote port */
    enum name_kind kind; /* a provided name with one holder is NAME_SINGLE */
    struct list members;
    struct table members_by_port, members_by_owner; /* under the registry */
    struct pqueue by_load;     /* the members that take new messages, least loaded first; under the lock */
    size_t window;             /* the most bytes that one member may have in flight, or 0 for no limit */
    struct provider *provider; /* NULL unless the name is provided (daemon/dispatch/provider.h) */
    bool activates_provider;   /* the next message that has to wait wakes the supervisor; under the lock */
    bool is_deferring;         /* its state is to be ACTOR_DEFERRING */
    int refusal_code;          /* the error that new messages get, or 0 */
    char *refusal_text;
    bool is_abandoned; /* under the registry: its provider has stopped or failed, so nothing may wait here */
    struct list returned, returned_link; /* for members_take_back; empty outside it */
    struct hub *successor;   /* retained; under the registry; NULL unless hub_hand_over has closed this hub */
    struct timer idle_timer; /* of a pool: looks for members that stay at their concurrency */
    bool idle_timer_is_armed; /* under the lock */
    bool has_ended_calls; /* under the lock: that timer is also to drop calls that have ended in the queue */
    /* Of a route to a remote port, under the registry: the NAME@NODE for which lookups have given its id. */
    struct text_list found_as;
};

struct member {
    struct membership membership;
    struct hub *hub;
    struct port *port; /* NULL once it has left; the struct then lasts until nothing is in flight */
    struct list hub_link;
    struct table_entry by_port, by_owner;
    struct list sibling_link; /* links the members of this hub that have one owner */

    /* Under the hub's lock. A message is in flight from when it is forwarded until the member finishes it. */
    struct pqueue_node load;
    uint32_t concurrency; /* the most messages in flight, or 0 for no limit */
    uint32_t in_flight;
    size_t bytes_in_flight;
    uint64_t last_forwarded;      /* by the coarse clock; NEVER once the log has named it as idle (pool.c) */
    struct account *payer;        /* its owner's account, retained, if it left with messages in flight */
    bool is_accepting;            /* false once its owner is stopping */
    bool has_default_concurrency; /* see struct member_options */
};

struct member_options;

/* A kind of hub. */
struct hub_ops {
    struct actor_ops actor; /* begins with HUB_ACTOR_OPS */
    size_t size;            /* of the struct that has the hub as its first field */
    size_t member_size;     /* of a struct that has the member as its first field, or 0 if there is none */

    /* Optional, with the registry held: sets up a new hub that others cannot reach yet. */
    void (*on_open)(struct hub *hub);

    /* With the hub's lock held: forwards or drops the oldest message. Returns false if that has to wait. */
    bool (*dispatch_one)(struct hub *hub);

    /* Optional, with the hub's lock held: the member has joined, or is about to stop taking messages. If
     * on_join returns an error, the member leaves again. on_leave may come twice. */
    int (*on_join)(struct member *member, const struct member_options *options, struct fault *fault);
    void (*on_leave)(struct member *member);

    /* Of topics, with the registry held: in one step, `old` stops getting posts, and the members of
     * `successor` that are dormant or that member_redirect has moved start to get them. */
    void (*switch_owner)(struct actor *old, struct actor *successor);

    /* Optional, with the hub's lock held: a message that a member never started is back in the mailbox. */
    void (*on_return)(struct hub *hub, const struct message *message);

    /* For a successor (succession.h), with the registry held: takes those of the messages that it can keep
     * out of the list, and puts them before its own. Another hub has accepted them. */
    void (*adopt)(struct hub *hub, struct list *messages);

    /* Optional, with the registry held: a port of `owner` has joined or is leaving. */
    void (*on_members_change)(struct hub *hub, const struct actor *owner);

    bool members_hold_name; /* the members have registered the name, so it counts among their names */
    /* Its messages are stored (daemon/queue). So it stays open without members, and keeps its messages
     * whatever becomes of its provider. A member takes one message at a time, unless it asks for more. */
    bool is_queue;
    bool is_topic; /* see daemon/topic */
};

/* The operations that all hubs share. */
void hub_run(struct task *task);
void hub_free(struct actor *actor);
void hub_dispatch_and_unlock(struct actor *actor);
struct actor_title hub_describe(const struct actor *actor);
struct actor *hub_only_receiver(struct actor *actor); /* the owner of its only member, or NULL */
bool hub_is_abandoned(struct actor *actor); /* a provided name whose isolate is stopped or has failed */
#define HUB_ACTOR_OPS                                                                          \
    .is_proxy = true, .run = hub_run, .free = hub_free, .on_enqueue = hub_dispatch_and_unlock, \
    .describe = hub_describe, .waits_for = hub_only_receiver, .is_abandoned = hub_is_abandoned

int hub_explain_refusal(const struct port *port, struct fault *fault);

static inline bool actor_is_hub(const struct actor *actor) {
    return actor->ops->run == hub_run;
}

static inline struct hub *hub_of(const struct actor *actor) {
    assert(actor_is_hub(actor));
    return container_of(actor, struct hub, actor);
}

static inline const struct hub_ops *hub_ops(const struct hub *hub) {
    return container_of(hub->actor.ops, const struct hub_ops, actor);
}

static inline bool hub_is_queue(const struct hub *hub) {
    return hub_ops(hub)->is_queue;
}

static inline bool actor_is_queue(const struct actor *actor) {
    return actor_is_hub(actor) && hub_is_queue(hub_of(actor));
}

static inline bool actor_is_topic(const struct actor *actor) {
    return actor_is_hub(actor) && hub_ops(hub_of(actor))->is_topic;
}

/* The actor as a hub, if it is one whose members have registered its name. Otherwise NULL. */
static inline struct hub *local_hub_of(const struct actor *actor) {
    return actor_is_hub(actor) && hub_ops(hub_of(actor))->members_hold_name ? hub_of(actor) : NULL;
}

enum { PATTERN_COST_PER_BYTE = 80 }; /* in the index of patterns */

/* What a hub counts against the quota of each member, since any of them may be the one that keeps it open. */
static inline size_t hub_cost(const struct hub *hub) {
    size_t name_size = hub->name ? hub->name->size : 0;
    bool is_pattern = name_size && name_is_pattern(hub->name->text, name_size);
    return sizeof *hub + sizeof(struct port) + sizeof(struct name) +
           name_size * (is_pattern ? 2 + PATTERN_COST_PER_BYTE : 2);
}

static inline size_t hub_member_size(const struct hub *hub) {
    return hub_ops(hub)->member_size ? hub_ops(hub)->member_size : sizeof(struct member);
}

/* "single", "pool", "topic", "pattern" or "queue". `hub` is NULL for a name that a port holds itself. */
const char *hub_kind_name(const struct hub *hub);

/* With the hub's lock held: takes the oldest message out of its mailbox. */
struct message *hub_pop(struct hub *hub);

/* The rest need the registry. */

/* The hub of a pool, a topic or a provided name, or NULL. */
struct hub *name_hub(const struct name *name);

/* Makes a hub with no members. `name` may be NULL, and the caller assigns it to the hub's port. `title` is
 * the actor's name. `port_id` is 0 for a random id. */
int hub_open(struct broker *broker, const struct hub_ops *ops, struct name *name, const char *title,
             uint64_t port_id, struct hub **out, struct fault *fault);

/* Closes a hub that has no members. It is not freed while the registry is held. */
void hub_close(struct hub *hub, const char *reason);

/* Closes the hub if it has neither a member nor a provider, and is not a queue. */
void hub_close_if_unused(struct hub *hub);

/* These two need the hub's lock as well. */

/* From the next hub_update_and_unlock, new messages are refused with this error. A code of 0 ends that. */
void hub_set_refusal(struct hub *hub, int code, const char *text);

/* Call this after any change. It sets the state, dispatches, and ends the lookups that wait for the name. */
void hub_update_and_unlock(struct hub *hub);
