/* Runs a trace of what the arguments name, until a signal, the end of --for, or a visitor that has enough. */
#pragma once

#include "client/cli/base/cli.h"

enum { CONSUMER_DONE = -1 };

struct trace_consumer {
    const char *kind;     /* as the method trace takes it */
    const char *activity; /* for the line that says that it has begun */
    /* Each gives 0, an exit status or CONSUMER_DONE. The second is optional. */
    int (*on_event)(struct cli *cli, struct trace_consumer *consumer, struct reader event);
    int (*on_missed)(struct cli *cli, struct trace_consumer *consumer, uint64_t count);
    uint64_t missed; /* in all */
};

/* From here on, a first interrupt only ends `consumer_run`. */
int consumer_start(struct cli *cli, const struct trace_consumer *consumer);

/* Says that it has begun. All that happened before the end is visited. */
int consumer_run(struct cli *cli, struct trace_consumer *consumer);
