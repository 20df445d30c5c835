/* A message has only its sender's id. These are the names for some ids: of those who have sent during a
 * trace, and of those who have sent and gone. A newcomer takes the place of whoever had it. */
#pragma once

#include "daemon/actor/name.h"
#include "daemon/trace/trace_event.h"

enum { ACQUAINTANCE_COUNT = 128 };

struct acquaintance {
    uint64_t id;
    const char *noun;
    char name[NAME_LIMIT + 1];
};

struct acquaintances {
    struct lock lock; /* a leaf */
    struct acquaintance places[ACQUAINTANCE_COUNT];
};

void acquaintance_make(struct handler *handler);

/* With the registry held: makes one of the handler with this id, if it lives. */
void acquaintance_look_up(struct broker *broker, uint64_t id);

/* Describes a sender, with `copy` as the room for its name. False if no more is known than `identity`. */
bool acquaintance_recall(struct broker *broker, struct identity identity, struct acquaintance *copy,
                         struct party *out);
