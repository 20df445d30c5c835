/* Runs a trace of what the arguments name, until a signal, the end of --for, or a visitor that has enough. */
#pragma once

#include "client/cli/field.h"
#include "client/cli/session.h"

enum { FOLLOW_ENOUGH = -1 };

struct follower {
    const char *kind;     /* as the method trace takes it */
    const char *activity; /* for the line that says that it has begun */
    /* Each gives 0, an exit status or FOLLOW_ENOUGH. The second is optional. */
    int (*on_event)(struct session *session, struct follower *follower, struct reader event);
    int (*on_missed)(struct session *session, struct follower *follower, uint64_t count);
    uint64_t missed; /* in all */
};

/* From here on, a first interrupt only ends `follow_run`. */
int follow_begin(struct session *session, const struct follower *follower);

/* Says that it has begun. All that happened before the end is visited. */
int follow_run(struct session *session, struct follower *follower);
