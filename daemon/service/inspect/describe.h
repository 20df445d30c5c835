/* Builds the result of the method `inspect`. Everything here needs the registry. */
#pragma once

#include "daemon/isolate/introspection.h"
#include "daemon/service/builder.h"
#include "daemon/service/supervisor/entry.h"

enum { MAX_DESCRIBED = 20 }; /* the most ports, timers, sockets, holders or stacks that are shown */

struct description {
    struct container_builder map;
    bool shows_secrets;                        /* port ids, messages, folders and whole errors */
    const struct introspection *introspection; /* NULL unless this is the isolate's runner */
};

void describe_actor(struct description *description, struct actor *actor);

/* For an instance that has no isolate just now. */
void describe_instance(struct description *description, const struct instance *instance);

/* These add the keys `port` and `registration`. */
void describe_port(struct description *description, struct port *port);
void describe_name(struct description *description, struct name *name);
