/* What core asks of the bridge to other machines. It asks only where a name is not found, so a send within
 * the machine pays nothing for it. */
#pragma once

#include "daemon/actor/name.h"

struct cluster_hooks {
    const char *node; /* this one */

    /* With no lock held. Gives the name that stands here for the remote one, and its port, both retained. */
    int (*find_route)(struct cluster_hooks *abroad, const struct remote_name *wanted, struct name **name,
                      struct port **port, struct fault *fault);

    /* For the lookup's runner. Unless it fails, the lookup is outstanding. */
    int (*look_up)(struct cluster_hooks *abroad, const struct remote_name *wanted, struct request *lookup,
                   struct fault *fault);

    /* With the registry held: a topic has gained or lost a subscriber on this machine. */
    void (*note_topic)(struct cluster_hooks *abroad, const struct name *name);
};
