/* The loop that `trace` and `graph` share. It starts a trace in the daemon, filtered by the arguments, and
 * passes each event to a callback until a stop signal, the end of --for, or CONSUMER_DONE. */
#pragma once

#include "client/cli/base/cli.h"

enum { CONSUMER_DONE = -1 };

struct trace_consumer {
    const char *kind;     /* the param `kind` of the method `trace` */
    const char *activity; /* the verb in "tracing until Ctrl-C" */
    /* Each returns 0, an exit status or CONSUMER_DONE. `on_missed` may be NULL. */
    int (*on_event)(struct cli *cli, struct trace_consumer *consumer, struct reader event);
    int (*on_missed)(struct cli *cli, struct trace_consumer *consumer, uint64_t count);
    uint64_t missed; /* the total of events that the daemon dropped */
};

/* Starts the trace. From here on, the first stop signal ends consumer_run instead of the process. */
int consumer_start(struct cli *cli, const struct trace_consumer *consumer);

/* Announces the trace on standard error, and runs the loop. Events from before a stop are still delivered. */
int consumer_run(struct cli *cli, struct trace_consumer *consumer);
