/* What only a runtime can tell of an isolate, and how others get to ask: by a visit, which the isolate's
 * runner makes between events, while paused, or in the middle of an event that does not end. */
#pragma once

#include "daemon/isolate/isolate.h"

/* Where in its code something is, such as "/srv/app.lua:12". Empty if that is not known. */
struct place {
    char text[320];
};

/* For the runner. None of these runs the isolate's code, or changes it. */
struct insight {
    struct place (*locate_event)(struct isolate *isolate); /* the running one */
    struct place (*locate_port)(struct isolate *isolate, const struct port *port);
    struct place (*locate_timer)(struct isolate *isolate, const struct request *timer);
    /* Appends up to `most` msgpack maps, and returns how many there are in all. */
    size_t (*write_stacks)(struct isolate *isolate, struct buffer *out, size_t most);
};

struct visit {
    struct visit *next;
    /* Once, with no lock held. The isolate may have ended. */
    void (*run)(struct visit *visit, struct isolate *isolate);
};

/* With the registry held, for a living isolate. False if too many wait for it already. */
bool visit_request(struct isolate *isolate, struct visit *visit);

void visit_run_all(struct isolate *isolate);

/* Its runner. */
static inline void visit_run_any(struct isolate *isolate) {
    if (relaxed_load(&isolate->visits))
        visit_run_all(isolate);
}
