/* A message has only its sender's id. These are the names for some ids: of those who have sent during a
 * trace, and of those who have sent and gone. A newcomer takes the place of whoever had it. */
#pragma once

#include "daemon/actor/name.h"
#include "daemon/trace/trace_event.h"

enum { ACQUAINTANCE_COUNT = 128 };

struct cached_sender {
    uint64_t id;
    const char *noun;
    char name[NAME_LIMIT + 1];
};

struct sender_cache {
    struct lock lock; /* a leaf */
    struct cached_sender places[ACQUAINTANCE_COUNT];
};

void sender_cache_init(struct sender_cache *cache);
void sender_cache_make(struct actor *actor);

/* With the registry held: makes one of the actor with this id, if it lives. */
void sender_cache_look_up(struct broker *broker, uint64_t id);

/* Describes a sender, with `copy` as the room for its name. False if no more is known than `identity`. */
bool sender_cache_recall(struct broker *broker, struct identity identity, struct cached_sender *copy,
                         struct actor_info *out);
