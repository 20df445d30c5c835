/* What only a runtime can tell of an isolate, and how others get to ask: by a visit, which the isolate's
 * runner makes between events, while paused, or in the middle of an event that does not end. */
#pragma once

#include "daemon/isolate/isolate.h"

/* Where in its code something is, such as "/srv/app.lua:12". Empty if that is not known. */
struct source_location {
    char text[320];
};

/* For the runner. None of these runs the isolate's code, or changes it. */
struct introspection {
    struct source_location (*locate_event)(struct isolate *isolate); /* the running one */
    struct source_location (*locate_port)(struct isolate *isolate, const struct port *port);
    struct source_location (*locate_timer)(struct isolate *isolate, const struct request *timer);
    /* Appends up to `most` msgpack maps, and returns how many there are in all. */
    size_t (*write_stacks)(struct isolate *isolate, struct buffer *out, size_t most);
};

struct inspection {
    struct inspection *next;
    /* Once, with no lock held. The isolate may have ended. */
    void (*run)(struct inspection *visit, struct isolate *isolate);
};

/* With the registry held, for a living isolate. False if too many wait for it already. */
bool inspection_request(struct isolate *isolate, struct inspection *visit);

void inspections_run(struct isolate *isolate);

/* Its runner. */
static inline void inspections_run_if_any(struct isolate *isolate) {
    if (relaxed_load(&isolate->visits))
        inspections_run(isolate);
}
