/* What only a runtime can tell about an isolate, such as its stack, and how other threads ask for that. */
#pragma once

#include "daemon/isolate/isolate.h"

/* Such as "/srv/app.lua:12". It is empty if the location is not known. */
struct source_location {
    char text[320];
};

/* Only the runner calls these. None of them runs the isolate's code or changes its state. */
struct introspection {
    struct source_location (*locate_event)(struct isolate *isolate); /* the event that is running */
    struct source_location (*locate_port)(struct isolate *isolate, const struct port *port);
    struct source_location (*locate_timer)(struct isolate *isolate, const struct request *timer);
    /* Appends up to `most` msgpack maps, one for each stack, and returns how many stacks there are in all. */
    size_t (*write_stacks)(struct isolate *isolate, struct buffer *out, size_t most);
    /* The limit for which it starts no new handler at present, such as "events", or NULL. */
    const char *(*saturating_limit)(struct isolate *isolate);
};

/* A callback that the isolate's runner runs between events, while paused, or at the end of a time slice. */
struct inspection {
    struct inspection *next;
    /* Called once, with no lock held. The isolate may have ended. */
    void (*run)(struct inspection *inspection, struct isolate *isolate);
};

/* With the registry held, for a living isolate. Returns false if too many inspections wait for it already. */
bool inspection_request(struct isolate *isolate, struct inspection *inspection);

/* These two are for the runner. */
void inspections_run(struct isolate *isolate);

static inline void inspections_run_if_any(struct isolate *isolate) {
    if (relaxed_load(&isolate->inspections))
        inspections_run(isolate);
}
