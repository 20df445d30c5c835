/* What `inspect` says of an actor, a port, a name or a configured isolate. All of it needs the registry. */
#pragma once

#include "daemon/isolate/introspection.h"
#include "daemon/service/inspect/builder.h"
#include "daemon/service/supervisor/entry.h"

enum { MOST_DESCRIBED = 20 }; /* of each kind of thing that an actor can have many of */

struct description {
    struct tally map;
    bool shows_secrets;                        /* port ids and messages */
    const struct introspection *introspection; /* NULL unless this is the isolate's runner */
};

void describe_handler(struct description *description, struct actor *actor);

/* One that has no isolate just now. */
void describe_instance(struct description *description, const struct instance *instance);

/* These add the keys `port` and `registration`. */
void describe_port(struct description *description, struct port *port);
void describe_name(struct description *description, struct name *name);
