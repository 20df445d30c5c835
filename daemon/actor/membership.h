/* A port's place in a pool, a topic or any other *proxy*, which is an actor that forwards its messages. This
 * is the part that the lower layers need: they call back through it, and so know nothing of how the proxy
 * works. */
#pragma once

#include "proto/list.h"

#include <stdint.h>

/* Forwarded messages that the member no longer works on. */
struct work_done {
    uint32_t messages;
    size_t bytes; /* their message_cost, for a member that is limited in bytes */
};

struct membership {
    const struct membership_ops *ops;
    struct port *proxy_port;  /* the port whose messages are forwarded; retained */
    struct list port_link;    /* in the member port's `memberships`; under the registry */
    struct list stalled_link; /* in the member actor's `stalled_memberships`; under that actor's lock */
};

/* No actor's lock is held when these are called, except for on_room. */
struct membership_ops {
    /* The member has finished posts, answered calls or dropped messages that were forwarded to it. */
    void (*on_finished)(struct membership *membership, struct work_done done);

    /* With the registry held: the member's port is closing, so the membership must end. */
    void (*on_port_close)(struct membership *membership);

    /* With the registry held: the member's port has closed with `backlog` unread. Takes out of that list
     * every message that its proxy wants back, whichever proxy that is, so one call is enough. */
    void (*take_back)(struct list *backlog);

    /* For the member's runner, with its lock held: the membership was stalled, and the mailbox has drained.
     * Returns false if the proxy must now dispatch again. */
    bool (*on_room)(struct membership *membership);
};
