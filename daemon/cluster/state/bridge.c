#include "daemon/cluster/state/bridge.h"

#include "daemon/delivery/lifecycle.h"
#include "daemon/service/config/cluster.h"
#include "proto/glob_match.h"

#include <inttypes.h>
#include <stdio.h>

struct version_note version_note(const struct other_version *other) {
    struct version_note note;
    snprintf(note.text, sizeof note.text,
             "speaks version %" PRIu64 " of the cluster protocol, and this daemon version %d, so they cannot "
             "work together; upgrade isoport on %s",
             other->version, WIRE_VERSION, other->version < WIRE_VERSION ? "that machine" : "this machine");
    return note;
}

bool bridge_exports(const struct bridge *bridge, const char *name, size_t size) {
    return config_cluster_exports(&bridge->latest_config->cluster, name, size);
}

bool bridge_has_right(struct actor *actor, enum topic_right right, const char *name, size_t size) {
    struct bridge *bridge = container_of(actor->broker->cluster, struct bridge, hooks);
    lock_scope(&bridge->config_lock);
    return right == TOPIC_READ && bridge_exports(bridge, name, size);
}

bool bridge_overlaps_export(struct bridge *bridge, const char *pattern) {
    lock_scope(&bridge->config_lock);
    const struct text_list *exports = &bridge->latest_config->cluster.exports;
    for (size_t index = 0; index < exports->count; index++)
        if (glob_overlaps(exports->items[index], pattern))
            return true;
    return false;
}

int bridge_check_export(const struct bridge *bridge, const char *name, size_t size, struct fault *fault) {
    if (bridge_exports(bridge, name, size))
        return 0;
    int error = name_check(name, size, fault);
    return error ? error
                 : fault_set(fault, ISO_E_NOT_FOUND, "the name \"%.*s\" is not exported (cluster.export)",
                             (int)size, name);
}

int bridge_init_actor(struct bridge *bridge, struct actor *actor, const struct actor_ops *ops,
                      const char *name, struct port **port, struct fault *fault) {
    actor_init(actor, bridge->broker, ops, NO_CREDENTIAL, NO_CREDENTIAL);
    actor->scheduled = false;
    bridge->actor_count++;
    actor->name = strdup(name);
    return actor->name ? port_open(actor, ops->noun, false, port, fault) : fault_no_memory(fault);
}

void bridge_close_actor(struct actor *actor) {
    registry_scope(actor->broker);
    actor_close(actor, "closed", ISO_E_CLOSED, "its receiver disconnected");
    actor_wake(actor);
}

void bridge_destroy_actor(struct bridge *bridge, struct actor *actor) {
    assert(lock_is_held(&bridge->lock));
    actor_destroy(actor);
    bridge->actor_count--;
}
