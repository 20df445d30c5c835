/* Creates isolates. */
#pragma once

#include "daemon/isolate/isolate.h"

struct spawn {
    const struct runtime *runtime;
    void *context;
    const char *name; /* any bytes; kept as UTF-8, and cut to 255 */
    struct value message;
    bool same_group; /* it shares the compiled code of its parent, which must be an isolate */
    bool paused, errors_are_fatal;
    bool linked;                /* it is killed when its parent ends */
    uint64_t memory;            /* 0 for the most that it may have: the parent's limit, or isolate_memory */
    uint64_t on_exit, on_error; /* the ids of listeners' ports, or 0 */
    uint64_t console;           /* the id of one of the parent's ports, or 0 for the parent's console */
    struct grants *grants;      /* borrowed; NULL for those of the parent, if that is an isolate */
    enum spawn_report report;

    /* For the root of a new tree. */
    const char *path;
    struct supervision *supervision; /* NULL unless it is a configured isolate */
    struct reload *reload;           /* NULL unless it is the successor in a live reload */
};

struct spawned {
    struct isolate_handle handle;
    struct request *request; /* belongs to the parent; NULL with REPORT_NOTHING */
};

/* For the parent's runner. After an error, `context` is still the caller's. */
int isolate_spawn(struct actor *parent, const struct spawn *spawn, struct spawned *out, struct fault *fault);
