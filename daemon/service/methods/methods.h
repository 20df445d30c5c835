/* The method table. Each file of this folder has the methods of one area, and an array with a row for each.
 * To add a method, write its function and its row there, and add any new param to daemon/service/params.h. */
#pragma once

#include "daemon/service/service.h"

extern const struct method port_methods[], isolate_methods[], supervisor_methods[], listing_methods[],
    inspect_methods[], trace_methods[], metrics_methods[], cluster_methods[], store_methods[],
    queue_methods[];
extern const struct method backup_methods[];
extern const struct method *const method_tables[]; /* all of those, and then NULL */

/* Reads a method's name and its params, which must be all that `request` holds, and runs the method if the
 * caller has the right to. `own_methods` is NULL, or more methods that only the caller's transport has. */
int service_invoke(struct invocation *invocation, const struct method *own_methods, struct reader *request);

/* The rest is for methods. */

/* Finds the caller's own port that `param` names. `*out` is NULL if the param is absent. */
int invocation_port(struct invocation *invocation, const struct token *param, struct port **out);

/* With the registry held: finds the one living isolate that the param `id` or `name` refers to. */
int invocation_isolate(struct invocation *invocation, struct isolate **out);

/* The method `stop` when it is given a name. It stops every instance of that configured isolate or program.
 */
int stop_configured(struct invocation *invocation);
