/* A topic gives every member a copy of each post. It never waits for a member: one that has no room misses
 * the message, and is told so later (misses.h).
 *
 * The publisher's thread makes the copies, and counts them against its turn. Only in a topic with thousands
 * of members does it leave some to a task, and later posts then wait in the topic's queue. */
#pragma once

#include "daemon/dispatch/hub.h"

extern const struct hub_ops topic_ops;

/* This needs no lock, since a topic stays one for life. */
static inline bool actor_is_topic(const struct actor *actor) {
    return actor->ops == &topic_ops.actor;
}
