/* Short ways to register and give up names, on top of the fixture. */
#pragma once

#include "daemon/dispatch/member.h"
#include "daemon/dispatch/registration.h"
#include "daemon/topic/setup.h"
#include "tests/unit/delivery/fixture.h"

extern struct exchange exchange;

/* The fixture, with the exchange that topics need. */
void dispatch_setup(void);
void dispatch_teardown(void);

enum { REGISTERED_KIND_COUNT = NAME_QUEUE }; /* a port can register a name of any kind before that */

static inline int register_as(struct port *holder, const char *name, enum name_kind kind,
                              uint32_t concurrency) {
    return name_register(holder, &(struct registration){name, strlen(name), kind, .concurrency = concurrency},
                         &fault);
}

/* Gives the actor a new port, and registers that. */
static inline struct port *join(struct actor *actor, const char *name, enum name_kind kind,
                                uint32_t concurrency) {
    struct port *member = new_port(actor);
    require(register_as(member, name, kind, concurrency) == 0);
    return member;
}

/* A new actor with one port, which has the name. */
static inline struct actor *new_member(const char *name, enum name_kind kind, uint32_t concurrency) {
    return join(new_actor(&plain_ops), name, kind, concurrency)->owner;
}

/* All of the actor's ports give the name up. */
static inline int leave(struct actor *actor, const char *name) {
    return name_unregister(actor, name, strlen(name), 0, false, &fault);
}

/* NULL if no hub has the name. */
static inline struct hub *find_hub(const char *text) {
    registry_scope(&broker);
    struct name *name = name_find(&broker.names, text, strlen(text));
    return name ? name_hub(name) : NULL;
}

/* The actor gets no new messages, from its hubs or from anybody else. */
static inline void begin_stopping(struct actor *actor) {
    registry_scope(&broker);
    members_stop(actor);
    lock_acquire(&actor->lock);
    actor_set_state(actor, ACTOR_REFUSING);
    lock_release(&actor->lock);
}
