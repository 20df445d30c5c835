/* A port is an address of an actor. daemon/delivery/lifecycle.h opens and closes ports. */
#pragma once

#include "daemon/actor/actor.h"
#include "daemon/actor/interface.h"

enum { PORT_LABEL_LIMIT = 255 };

/* What the owner does with the port's next message. */
enum port_mode {
    PORT_TO_HANDLER, /* it starts a handler, unless the owner is saturated */
    PORT_TO_RECEIVE, /* code is already waiting to receive the message, so it is taken in any case */
    PORT_ON_HOLD,    /* nothing yet: the message stays in the mailbox */
};

struct port {
    struct table_entry entry;
    uint64_t id;
    struct actor *owner;     /* retained */
    struct name *proxy_name; /* NULL, or the name that a send to this port's id counts as addressed to */
    /* Retained, or NULL. It changes under the registry and the owner's lock, and only the owner's runner may
     * use it without either. A pool's is that of its newest member. */
    _Atomic(struct interface *) interface;
    atomic_uint references;
    atomic_bool closed;         /* set under the registry and the owner's lock; only a hint without either */
    bool has_unknown_interface; /* it forwards to a port that it cannot see yet; under the owner's lock */
    bool is_control;            /* it identifies an isolate in control commands, and takes no messages */
    bool is_exported; /* its id was sent to another node, so nodes may send to it; under the bridge's lock */

    /* Only the owner's runner uses these. */
    bool keep_alive;       /* an isolate does not exit while such a port is open */
    bool is_paused;        /* its messages stay in the mailbox whatever the mode, as during a live reload */
    bool errors_are_fatal; /* an error in its handler ends the isolate that owns it */
    uint8_t mode;          /* an enum port_mode */
    uint64_t context;      /* for the owner's runtime */

    /* Under the registry. These also keep what senders write a cache line away from the fields above. */
    struct list owner_link;
    struct list names, memberships;
    struct list watchers, listening; /* the watches on this port, and those that notify it */

    /* Under the owner's lock. */
    struct message *first, *last; /* its queued messages */
    struct list *wait_queue;      /* a headless list of the blocked sends to this port */
    uint32_t queued;
    uint64_t received;
    struct list calls; /* unanswered calls, if the owner's calls end with their port */

    char label[];
};

static inline struct port *port_retain(struct port *port) {
    relaxed_add(&port->references, 1);
    return port;
}

void port_release(struct port *port);

/* With the registry and the owner's lock held. It retains the interface, which may be NULL. */
void port_set_interface(struct port *port, struct interface *interface);

/* Whether an isolate or a client opened it. Listings and traces show only such ports. */
static inline bool port_is_ordinary(const struct port *port) {
    return !port->is_control && !port->owner->ops->is_proxy;
}

/* Sets the error for an id that no open port has, and returns ISO_E_CLOSED. */
int port_not_open(uint64_t id, struct fault *fault);

/* For a send by name, whose sender may have no right to know the id: if the error is from port_not_open, this
 * puts the name in its place. */
__attribute__((cold)) void port_replace_id_in_error(struct fault *fault, const char *name, size_t size);

/* For the owner's runner. Messages that were on hold are taken next, in order. */
void port_set_mode(struct port *port, enum port_mode mode);

/* How many messages wait for the port. It takes the owner's lock. */
size_t port_backlog(struct port *port);
