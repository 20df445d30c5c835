/* The life cycle of a hub's members, and the count of what each has in flight. */
#pragma once

#include "daemon/dispatch/hub.h"

struct member_options {
    uint32_t concurrency;         /* the most messages that it may have in flight, or 0 for no limit */
    bool has_default_concurrency; /* so on a queue it takes one job at a time */
    bool reports_misses;
    bool is_dormant; /* a topic's member that gets nothing until `switch_owner` */
    bool is_moving;  /* it has just left another hub, so its owner's quota does not refuse it */
};

/* These need the registry, and no actor's lock. */

int member_add(struct hub *hub, struct port *port, struct member_options options, struct fault *fault);

/* The member gets no more messages. It is freed now, or when the last of its messages in flight
 * is finished. */
void member_remove(struct member *member);

/* member_remove, followed by hub_close_if_unused. */
void member_leave(struct member *member);

/* Another port takes the member's place, and no message finds the hub without either of them. */
void member_redirect(struct member *member, struct port *port, uint32_t concurrency);

struct member *member_find(struct hub *hub, struct port *port);

/* The owner's oldest member of the hub, or NULL. */
struct member *member_find_owned(struct hub *hub, const struct actor *owner);

/* Whether the member's hub is the topic of this name, or a pattern that matches it. */
bool member_subscribes_to(const struct member *member, const char *name, size_t size);

/* The owner is stopping, so its ports get no new messages from their hubs. */
void members_stop(struct actor *owner);

/* `backlog` has messages that a member will never start. Moves those that came from a pool that is still open
 * back to that pool, for its other members or its provider's next holder. If the pool has a successor, that
 * gets those that it can keep. */
void members_take_back(struct list *backlog);

/* With the locks of the hub and of the member's owner held: moves the hub's oldest message to the member's
 * mailbox, where it is in flight. This releases the owner's lock. */
void member_forward_and_unlock(struct member *member);

/* A member's key in hub->by_load is the number of its messages in flight, plus this if it is at its
 * concurrency. */
#define LOAD_AT_CONCURRENCY (UINT64_C(1) << 32)

static inline struct member *member_of(struct membership *membership) {
    return container_of(membership, struct member, membership);
}
