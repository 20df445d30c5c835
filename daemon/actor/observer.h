/* Where core reports what happens, to the tracers, the event_log and the counts. The first group is on the
 * path of every message, so its callers ask is_traced first, which is all that tracing costs while it is off.
 */
#pragma once

#include "daemon/actor/broker.h"
#include "daemon/delivery/send.h"

static inline bool is_traced(struct broker *broker) {
    return __builtin_expect(relaxed_load(&broker->is_traced), false);
}

#define OBSERVER __attribute__((cold)) void

/* With no lock held. */
OBSERVER observe_send(struct actor *sender, struct message *message); /* before it is offered */
OBSERVER observe_finish(struct actor *receiver, const struct message *message);
OBSERVER observe_reply(struct actor *callee, const struct request *call, const char *text, size_t text_size,
                       const struct value *value);

/* With the actor's lock held. `sender` may be NULL. */
OBSERVER observe_post(struct actor *sender, const struct message *message);
OBSERVER observe_passing_on(const struct message *message); /* from a hub to a member */
OBSERVER observe_take(struct actor *receiver, const struct message *message);
OBSERVER observe_timeout(const struct request *call);

/* With the topic's lock held. The event_log gets only the first of a run, which spares the publisher. */
OBSERVER observe_miss(struct actor *member, const struct message *message, bool is_first);

/* With the registry held. */
OBSERVER observe_open(struct port *port);
OBSERVER observe_close(struct port *port, const char *reason); /* while it still has its names */

/* These are always called. */

/* With the registry held. */
void observe_start(struct actor *isolate, struct actor *parent);
void observe_end(struct actor *isolate, enum shelf shelf, const char *reason, const char *cause);
void observe_departure(struct actor *actor);
void observe_dead_letter(struct actor *receiver, const struct message *message, const char *cause);

/* What is known of something that was refused. What is 0 or NULL is not. */
struct refused {
    struct address to;
    struct actor *receiver;
    struct value value;
    struct trace_mark mark;
    bool is_call;
};

/* Under any lock. Counts it too. `sender` is NULL for the daemon, and `refused` may be NULL. */
void observe_refusal(struct broker *broker, struct actor *sender, const struct refused *refused,
                     const struct fault *fault);

/* Likewise, for the access rules. `name` may be NULL. */
void observe_denial(struct actor *client, const char *name, size_t name_size, const struct fault *fault);
