/* A direct-mapped cache from an actor's id to its kind and name, since a message has only its sender's id.
 * It holds actors that sent during a trace, and senders that have closed, whose messages may outlive them. */
#pragma once

#include "daemon/actor/name.h"
#include "daemon/trace/trace_event.h"

enum { SENDER_CACHE_SIZE = 128 };

struct cached_sender {
    uint64_t id;
    const char *noun;
    char name[NAME_LIMIT + 1];
};

struct sender_cache {
    uint64_t exchange_id; /* the sender of every retained value; set before anything is sent */
    struct lock lock;
    struct cached_sender entries[SENDER_CACHE_SIZE];
};

void sender_cache_init(struct sender_cache *cache);
void sender_cache_add(struct actor *actor);

/* With the registry held: adds the actor with this id, if that is still alive. */
void sender_cache_add_by_id(struct broker *broker, uint64_t id);

/* Fills `out`, whose name then points into `copy`. Returns false if the sender is not in the cache. `out`
 * then has no name, and a kind that is inferred from `identity`. */
bool sender_cache_describe(struct broker *broker, struct identity identity, struct cached_sender *copy,
                           struct actor_info *out);
