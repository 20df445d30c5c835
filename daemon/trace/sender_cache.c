#include "daemon/trace/sender_cache.h"

#include "daemon/actor/broker.h"

static void fill(struct acquaintance *place, uint64_t id, const char *noun, const char *name) {
    place->id = id;
    place->noun = noun;
    *(char *)mempcpy(place->name, name, strnlen(name, NAME_LIMIT)) = '\0';
}

void acquaintance_make(struct handler *handler) {
    struct acquaintances *all = &handler->broker->acquaintances;
    uint64_t id = handler->identity.handler;
    lock_scope(&all->lock);
    if (all->places[id % ACQUAINTANCE_COUNT].id != id)
        fill(&all->places[id % ACQUAINTANCE_COUNT], id, handler->type->noun,
             handler->name ? handler->name : "");
}

void acquaintance_look_up(struct broker *broker, uint64_t id) {
    struct handler *handler = broker_find_handler(broker, id);
    if (handler)
        acquaintance_make(handler);
}

bool acquaintance_recall(struct broker *broker, struct identity identity, struct acquaintance *copy,
                         struct party *out) {
    const char *noun = !identity.handler                      ? "daemon"
                       : identity.pid == broker->identity.pid ? "isolate"
                       : identity_is_remote(identity)         ? "node"
                                                              : "client";
    *out = (struct party){noun, NULL, identity};
    if (!identity.handler)
        return true;
    lock_scope(&broker->acquaintances.lock);
    const struct acquaintance *place = &broker->acquaintances.places[identity.handler % ACQUAINTANCE_COUNT];
    if (place->id != identity.handler)
        return false;
    fill(copy, place->id, place->noun, place->name);
    *out = (struct party){copy->noun, *copy->name ? copy->name : NULL, identity};
    return true;
}
