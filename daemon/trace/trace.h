/* Traces. A *tracer* is one running trace: the actor that owns it, a filter, and a bounded buffer of trace
 * events. Any thread appends to the buffer, and the owner empties it with trace_read. Events that do not fit
 * are only counted, so no thread waits for a tracer. No message is sent to a tracer, so one trace makes no
 * traffic for another to see.
 *
 * A tracer *follows* a port if its filter matches one of the port's names, or a member of the pool or topic
 * behind the port. Finding that out needs the registry, which most trace points cannot take. So it is done
 * when a message is sent, and the message carries the answer in its struct trace_mark. */
#pragma once

#include "daemon/delivery/request.h"
#include "daemon/trace/trace_filter.h"

enum { TRACER_LIMIT = 16 }; /* each has a bit in a trace_mark's `followers` */

enum trace_form {
    TRACE_EXCERPTS, /* events, with the start of each message */
    TRACE_MESSAGES, /* events, with whole messages */
    TRACE_TRAFFIC,  /* only totals for each sender, receiver and name */
};

struct tracing {
    struct lock lock;
    struct list tracers;
    uint32_t last_serial;
    struct table stopwatches; /* for the messages that are being handled, by their addresses */
    struct timer wake;        /* ends the trace_wait of each tracer that has something to read */
    bool wake_is_armed;
    atomic_bool has_filters; /* some tracer has a filter; only a hint without the lock */
};

extern const struct observer trace_observer;

void tracing_init(struct tracing *tracing);

/* The owner's runner calls the next three, with no lock held. An actor has one trace at most. */
int trace_start(struct actor *owner, enum trace_form form, struct value filter, struct identifier method,
                struct fault *fault);

/* Appends {"missed": count, "events": [...]}, and empties the buffer. The missed events came last. */
int trace_read(struct actor *owner, struct buffer *out, struct fault *fault);

/* Starts a request that ends soon after there is something to read. */
int trace_wait(struct actor *owner, struct request **out, struct fault *fault);

/* Ends the actor's trace, if it has one. Any thread may call it. Closing the actor calls it too. */
void trace_stop(struct actor *owner);

/* The rest is for observer.c, which may hold the lock of an actor. */

/* Returns a number for a message, which is never 0. */
uint32_t trace_next_serial(struct broker *broker);

/* With the registry held: returns a bit for each tracer that follows the port. */
uint16_t trace_followers(struct port *port);

/* Appends the event for each tracer that wants it, except those of the form TRACE_TRAFFIC. */
void trace_record(struct broker *broker, const struct trace_event *event);

/* For each TRACE_TRAFFIC tracer that wants it, counts a message that reached a mailbox or was refused. */
void trace_count_traffic(struct broker *broker, const struct trace_event *event);

/* These time the handling of a message. If a stopwatch was started, stopping it gives the event its duration,
 * and the id and the attempt of a job. */
void trace_start_stopwatch(struct broker *broker, const struct message *message);
void trace_stop_stopwatch(struct broker *broker, const struct message *message, struct trace_event *event);
