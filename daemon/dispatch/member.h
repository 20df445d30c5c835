/* Hubs and their members come and go here. All of it needs the registry, and no actor's lock. */
#pragma once

#include "daemon/dispatch/member_index.h"

/* Gives a name that nobody holds to a new hub. It closes when it has neither a member nor a provider. */
int hub_open(struct broker *broker, struct name *name, enum name_kind kind, struct hub **out,
             struct fault *fault);

/* NULL ends the reservation. */
void hub_set_provider(struct hub *hub, struct provider *provider, enum name_kind kind);

/* What a provided name does with messages while nobody holds it. By default they wait. */
struct hub_terms {
    const char *refusal; /* new ones are refused, in these words */
    bool summons;        /* the first one pokes the supervisor */
    int error;           /* if not 0, those that wait now end with it, in the words of `cause` */
    const char *cause;
};
void hub_set_terms(struct hub *hub, const struct hub_terms *terms);

/* The actor that gets all of the hub's messages, or NULL if there are none or several. */
struct actor *hub_only_receiver(struct hub *hub);

/* Initialises a member that is in no list yet, and takes its reference to the hub's port. */
void member_init(struct member *member, struct hub *hub);

/* Takes the member out of its hub's lists and its owner's, so that it gets no more messages. Unlike the rest,
 * this needs the hub's lock. Returns true if the member has no work: the caller then releases the hub's port
 * and frees the member. Otherwise `payer` is charged for it, and it is freed when its last work ends. */
bool member_unlink(struct member *member, struct account *payer);

int member_join(struct hub *hub, struct port *port, uint32_t concurrency, struct fault *fault);
void member_leave(struct member *member);

/* Another isolate's port takes the member's place, with no gap. */
void member_redirect(struct member *member, struct port *port, uint32_t concurrency);

/* The isolate is stopping, so its ports are given nothing new. */
void member_withdraw_all(struct actor *owner);
