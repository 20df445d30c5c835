/* Tracers. Each has a bounded buffer that any thread appends to, and that its owner empties by asking. What
 * does not fit is counted, so nobody waits for a tracer; and since nothing is sent to one, a trace makes no
 * traffic for another to see. */
#pragma once

#include "daemon/actor/port.h"
#include "daemon/delivery/request.h"
#include "daemon/trace/trace_filter.h"

enum { TRACER_LIMIT = 16 }; /* each has a bit in a trace_mark */

enum trace_form {
    TRACE_EXCERPTS,
    TRACE_MESSAGES,
    TRACE_TRAFFIC, /* only how much went from whom to whom */
};

struct tracing {
    struct lock lock; /* after any actor's; before the timers' and the account's */
    struct tracer *tracers[TRACER_LIMIT];
    uint32_t last_serial;
    struct table takes; /* when each message that is being handled was taken */
    struct timer wake;
    bool wake_is_set;
    atomic_bool has_filters; /* a hint without the lock */
};

extern const struct observer trace_observer;

void tracing_init(struct tracing *tracing);

/* For the owner's runner, with no lock held. An actor has one trace at most, which ends when it closes. */

int trace_start(struct actor *owner, enum trace_form form, struct value filter, struct fault *fault);

/* Appends {"events": [...], "missed": count}, with all since the last time. The missed came after them. */
int trace_read(struct actor *owner, struct buffer *out, struct fault *fault);

/* A request that ends soon after there is something to read. */
int trace_wait(struct actor *owner, struct request **out, struct fault *fault);

/* Any thread, with no actor's lock held. */
void trace_stop(struct actor *owner);

/* For observe.c, under any lock but where it says. */

/* Numbers a message. */
uint32_t trace_next_serial(struct broker *broker);

/* With the registry held: a bit for each tracer that follows one of the port's names, or for a hub's port
 * one of those who get its messages. */
uint16_t trace_followers(struct port *port);

void trace_tell(struct broker *broker, const struct trace_event *occurrence);

/* For the tracers of traffic: a message has reached a mailbox, or was refused. */
void trace_count(struct broker *broker, const struct trace_event *occurrence);

void trace_note_take(struct broker *broker, const struct message *message);

/* How long ago that was, or 0 if it was before the trace. It is then forgotten. */
uint64_t trace_since_take(struct broker *broker, const struct message *message);
