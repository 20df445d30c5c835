/* A provided name is one that the configuration reserves for an isolate or a program. Its hub is a pool that
 * stays open without members, so messages wait there while that provider starts or restarts. */
#pragma once

#include "daemon/dispatch/hub.h"

/* The configured isolate or program that a name is reserved for. */
struct provider {
    const char *noun; /* "isolate" or "program" */
    const char *name;
    struct actor *supervisor;
    /* With the registry held: one of its names has moved to `successor`, or is gone if that is NULL. */
    void (*on_move)(struct provider *provider, const struct hub *hub, struct hub *successor);
    /* Optional, with the registry held: whether an actor without the provider's name_privileges may hold its
     * names, and that `holder` has registered one. */
    bool (*admits)(struct provider *provider, struct actor *actor);
    void (*on_register)(struct actor *holder);
    atomic_bool is_wanted; /* a message waits for it to start; set before the supervisor is woken */
};

static inline bool provider_admits(struct provider *provider, struct actor *actor) {
    return provider && provider->admits && provider->admits(provider, actor);
}

/* What a provided name does with messages while nobody holds it. If this is zeroed, they wait. */
struct absence_policy {
    const char *refusal; /* if not NULL, new messages are refused with ISO_E_NOT_FOUND and this text */
    bool activates;      /* the first message wakes the supervisor */
    int error; /* if not 0, the messages that wait now are dropped, and calls among them get this error */
    const char *cause; /* the text of that error */
};

/* These three need the registry. */

/* A provider of NULL ends the reservation, and closes the hub unless it has members. */
void hub_set_provider(struct hub *hub, struct provider *provider, enum name_kind kind);
void hub_set_absence_policy(struct hub *hub, const struct absence_policy *policy);

/* For a hub that is about to close: its provider, if any, goes on with `successor`, which may be NULL. */
void hub_move_provider(struct hub *hub, struct hub *successor);

/* With the hub's lock held: tells the supervisor that a message waits. */
void provider_activate(struct hub *hub);
