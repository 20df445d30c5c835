#include "daemon/trace/sender_cache.h"

#include "daemon/actor/broker.h"

static void fill(struct cached_sender *entry, uint64_t id, const char *noun, const char *name) {
    entry->id = id;
    entry->noun = noun;
    *(char *)mempcpy(entry->name, name, strnlen(name, NAME_LIMIT)) = '\0';
}

void sender_cache_init(struct sender_cache *cache) {
    *cache = (struct sender_cache){.lock = LOCK_INITIALIZER(LOCK_LEAF)};
}

void sender_cache_add(struct actor *actor) {
    struct sender_cache *cache = actor->broker->sender_cache;
    uint64_t id = actor->identity.id;
    lock_scope(&cache->lock);
    if (cache->entries[id % SENDER_CACHE_SIZE].id != id)
        fill(&cache->entries[id % SENDER_CACHE_SIZE], id, actor->ops->noun, actor->name ? actor->name : "");
}

void sender_cache_add_by_id(struct broker *broker, uint64_t id) {
    struct actor *actor = broker_find_actor(broker, id);
    if (actor)
        sender_cache_add(actor);
}

bool sender_cache_describe(struct broker *broker, struct identity identity, struct cached_sender *copy,
                           struct actor_info *out) {
    const char *noun = !identity.id                                       ? "daemon"
                       : identity.id == broker->sender_cache->exchange_id ? "topic"
                       : identity.pid == broker->identity.pid             ? "isolate"
                       : identity_is_remote(identity)                     ? "node"
                                                                          : "client";
    *out = (struct actor_info){noun, NULL, identity};
    if (!identity.id)
        return true;
    lock_scope(&broker->sender_cache->lock);
    const struct cached_sender *entry = &broker->sender_cache->entries[identity.id % SENDER_CACHE_SIZE];
    if (entry->id != identity.id)
        return false;
    fill(copy, entry->id, entry->noun, entry->name);
    *out = (struct actor_info){copy->noun, *copy->name ? copy->name : NULL, identity};
    return true;
}
