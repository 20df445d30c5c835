#include "daemon/trace/sender_cache.h"

#include "daemon/actor/broker.h"

static void fill(struct cached_sender *place, uint64_t id, const char *noun, const char *name) {
    place->id = id;
    place->noun = noun;
    *(char *)mempcpy(place->name, name, strnlen(name, NAME_LIMIT)) = '\0';
}

void sender_cache_init(struct sender_cache *cache) {
    *cache = (struct sender_cache){.lock = LOCK_INITIALIZER(LOCK_LEAF)};
}

void sender_cache_make(struct actor *actor) {
    struct sender_cache *all = actor->broker->sender_cache;
    uint64_t id = actor->identity.id;
    lock_scope(&all->lock);
    if (all->places[id % ACQUAINTANCE_COUNT].id != id)
        fill(&all->places[id % ACQUAINTANCE_COUNT], id, actor->ops->noun, actor->name ? actor->name : "");
}

void sender_cache_look_up(struct broker *broker, uint64_t id) {
    struct actor *actor = broker_find_actor(broker, id);
    if (actor)
        sender_cache_make(actor);
}

bool sender_cache_recall(struct broker *broker, struct identity identity, struct cached_sender *copy,
                         struct actor_info *out) {
    const char *noun = !identity.id                           ? "daemon"
                       : identity.pid == broker->identity.pid ? "isolate"
                       : identity_is_remote(identity)         ? "node"
                                                              : "client";
    *out = (struct actor_info){noun, NULL, identity};
    if (!identity.id)
        return true;
    lock_scope(&broker->sender_cache->lock);
    const struct cached_sender *place = &broker->sender_cache->places[identity.id % ACQUAINTANCE_COUNT];
    if (place->id != identity.id)
        return false;
    fill(copy, place->id, place->noun, place->name);
    *out = (struct actor_info){copy->noun, *copy->name ? copy->name : NULL, identity};
    return true;
}
