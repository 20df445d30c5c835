#include "daemon/isolate/names.h"

#include "daemon/isolate/tree.h"

#include <inttypes.h>

/* Whether `isoport reload` of the holder would run the code that `rival` was spawned with. */
static bool is_second_spawn(struct isolate *rival, struct actor *holder) {
    struct isolate *first = actor_is_isolate(holder) ? isolate_of(holder) : NULL;
    return first && first != rival && first->is_root && !first->console && !first->tree->reload &&
           rival->is_root && strcmp(first->tree->path, rival->tree->path) == 0;
}

static void add_advice(struct isolate *rival, const struct registration *wanted, struct fault *fault) {
    struct broker *broker = rival->actor.broker;
    registry_scope(broker);
    struct name *name = name_find(&broker->names, wanted->name, wanted->name_size);
    struct port *holder = name ? relaxed_load(&name->port) : NULL;
    if (!holder) /* the name has been given up meanwhile */
        return;
    struct hub *hub = name_hub(name);
    if (hub && hub->kind == NAME_TOPIC && wanted->kind == NAME_TOPIC) /* the port has that subscription */
        return;
    if (hub && !list_is_empty(&hub->members))
        holder = list_first(&hub->members, struct member, hub_link)->port;
    struct fault cause = *fault;
    if (hub && hub->provider && !hub->provider->admits && hub->provider != tree_provider(&rival->actor))
        fault_format(
            fault, cause.code,
            "%s; to give that isolate new code, use `isoport reload %s`; otherwise choose another name",
            cause.text, hub->provider->name);
    else if (!hub && is_second_spawn(rival, holder->owner))
        fault_format(
            fault, cause.code,
            "%s, which was started from the same file; to replace its code, use `isoport reload %" PRIu64 "`",
            cause.text, holder->owner->identity.id);
    else if (holder->owner == &rival->actor)
        fault_format(fault, cause.code, "%s; unregister it first, or choose another name", cause.text);
    else
        fault_format(fault, cause.code, "%s; stop whoever has it first, or choose another name", cause.text);
}

int isolate_register_name(struct port *port, const struct registration *registration, struct fault *fault) {
    int error = name_register(port, registration, fault);
    if (error == ISO_E_EXISTS)
        add_advice(isolate_of(port->owner), registration, fault);
    return error;
}
