/* Ports, and the one map from id to port. */
#pragma once

#include "daemon/actor/actor.h"

/* What the owner can do with the port's next message. */
enum port_mode {
    PORT_TO_HANDLER, /* take it, unless saturated */
    PORT_TO_RECEIVE, /* take it in any case: an event is already waiting for it */
    PORT_ON_HOLD,    /* nothing yet: it waits, and stays charged */
};

struct port {
    struct table_entry entry;
    uint64_t id;
    struct actor *owner; /* retained */
    atomic_uint references;
    atomic_bool closed; /* set under the registry and the owner's lock; a hint without either */
    bool is_control;    /* stands for an isolate, and takes no messages */
    bool is_standing;   /* stands for a name, and its owner is a hub */

    bool is_exported; /* it was sent to another node, so any may reach it; under the bridge's lock */

    /* The runner's. */
    bool keep_alive;
    bool is_held; /* for a reload, whatever the gate */
    uint8_t mode;
    uint64_t context; /* for the owner's runtime */

    /* Under the registry. These also keep what senders write a cache line away from the above. */
    struct list owner_link, names, memberships, watchers, listening;

    /* Under the owner's lock. */
    struct message *first, *last;
    struct list *waiting; /* a circle of its admissions */
    uint32_t queued;
    uint64_t received;
    struct list calls; /* a client's unanswered calls, which end with the port */

    char label[];
};

enum { PORT_LABEL_LIMIT = 255, PORT_MAP_SHARD_BITS = 6 };

struct port_map {
    struct port_shard {
        _Alignas(64) struct lock lock;
        struct table table; /* changed under the registry too, so either lock lets one read it */
    } shards[1 << PORT_MAP_SHARD_BITS];
    uint64_t key[2];
    _Alignas(64) size_t count; /* under the registry; without control and standing ports */
};

void port_map_init(struct port_map *map);

/* With the registry held. */
void port_map_add(struct port_map *map, struct port *port);
void port_map_remove(struct port_map *map, struct port *port);

/* Any thread: the open port with this id, retained, or NULL. */
struct port *port_map_acquire(struct port_map *map, uint64_t id);

/* With the registry held, and valid while it is. */
struct port *port_map_find(struct port_map *map, uint64_t id);

/* With the registry held: the port at or after `*cursor`, which then moves past it; NULL at the end. */
struct port *port_map_next(struct port_map *map, uint64_t *cursor);

/* Runner: opens a port with its gate at PORT_TO_HANDLER. `label` is UTF-8, or NULL. The pointer is good until
 * the runner closes the port or retires the owner, even if another thread closes the owner first. */
int port_open(struct actor *owner, const char *label, bool keep_alive, struct port **out,
              struct fault *fault);

/* Runner: its names go, what is queued for it is dead-lettered, and its watchers are told. Calls that an
 * isolate has already taken from it can still be answered. */
void port_close(struct port *port);

/* Runner: the open port with this id, if it is the actor's own; else ISO_E_CLOSED or ISO_E_DENIED. */
int port_find_own(struct actor *owner, uint64_t id, struct port **out, struct fault *fault);

int port_not_open(uint64_t id, struct fault *fault); /* says so, and returns ISO_E_CLOSED */

/* Runner. Messages that were held come next, in order. */
void port_set_mode(struct port *port, enum port_mode gate);

/* Runner: how many messages wait for it. */
size_t port_backlog(struct port *port);

static inline struct port *port_retain(struct port *port) {
    relaxed_add(&port->references, 1);
    return port;
}

void port_release(struct port *port);

/* For the rest of core, with the registry held. A close has steps, so that all of a dying actor's names
 * are gone before anyone hears of any of its ports. */
int port_open_control(struct actor *owner, struct port **out, struct fault *fault);
/* `id` is 0, or one that no port has. */
int port_open_standing(struct actor *hub, uint64_t id, struct port **out, struct fault *fault);
void port_withdraw(struct port *port);
void port_drop_backlog(struct port *port);

/* With the owner's lock held too: moves the port's messages to `backlog`, each discharged from the mailbox.
 */
void port_take_backlog(struct port *port, struct list *backlog);
void port_discharge(struct actor *owner, struct message *message);
