/* The kind of entry whose program something else starts. Its one instance has no process. While that
 * instance counts as running, messages wait for the names, and while it is stopped they are refused. */
#include "daemon/dispatch/member.h"
#include "daemon/service/supervisor/kinds.h"
#include "daemon/service/supervisor/programs.h"

static bool is_of_user(const struct supervisor_entry *entry, const struct actor *actor) {
    return actor->ops->is_process && entry->spec->has_user && actor->identity.uid == entry->spec->access.id;
}

static bool admits(struct provider *provider, struct actor *actor) {
    const struct supervisor_entry *entry = entry_of(provider);
    return !entry->is_removed && is_of_user(entry, actor) && !program_of(actor);
}

static void stop(struct instance *instance) {
    instance_on_end(instance, &(struct run_outcome){0});
}

/* The program keeps only the names that a new entry reserves for the same user. */
static void on_remove(struct supervisor_entry *entry) {
    for (size_t index = 0; index < entry->spec->provides.count; index++) {
        struct hub *hub = entry->hubs[index];
        if (hub)
            list_for_each (member, &hub->members, struct member, hub_link)
                if (is_of_user(entry, member->port->owner) &&
                    !provider_admits(hub->provider, member->port->owner))
                    member_leave(member);
    }
}

const struct entry_ops external_entry_ops = {
    .spawn = instance_on_start, .stop = stop, .admits = admits, .on_remove = on_remove};
