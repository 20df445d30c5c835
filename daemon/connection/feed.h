/* A subscriber's *feed*: the small posts of topics that wait for the connection's next turn.
 *
 * A copy for each subscriber would cost several cache misses for every delivery. So all the feeds that get a
 * post point to one *shared message*, which the connections write from and keep until their clients report
 * it. Only when a connection needs a message of its own, to return it or to make a dead letter, is it copied.
 *
 * A feed is the front of its mailbox, and counts as part of it. A post joins the feed only while the mailbox
 * has nothing else, and a turn empties the feed first, so the order holds. The feed is open only between
 * turns. So the code that closes ports or the connection never meets one. */
#pragma once

#include "daemon/actor/port.h"
#include "proto/buffer.h"

struct feed_entry {
    struct port *port;
    struct message *shared; /* retained */
};

/* A zeroed feed is empty and closed. */
struct feed {
    struct buffer entries; /* under the actor's lock while the feed is open, and otherwise the runner's */
    atomic_bool is_open;   /* only the runner writes it */
    atomic_bool is_wanted; /* a post has been offered; other connections save the work of opening */
};

static inline struct feed_entry *feed_entries(const struct feed *feed) {
    return (struct feed_entry *)(void *)feed->entries.data;
}

static inline size_t feed_count(const struct feed *feed) {
    return feed->entries.size / sizeof(struct feed_entry);
}

/* With the lock of the port's owner held: does the work of actor_ops.add_shared. */
bool feed_add(struct feed *feed, struct port *port, struct message *shared);

/* The rest are for the runner. */

/* The release passes `entries` to the publishers. */
static inline void feed_open(struct feed *feed) {
    atomic_store_explicit(&feed->is_open, true, memory_order_release);
}

void feed_close(struct feed *feed, struct actor *owner);

/* Empties a closed feed. The runner has taken over the first `taken` entries, with their references, and is
 * done with their room. The others become ordinary messages at the front of the mailbox. */
void feed_clear(struct feed *feed, struct actor *owner, size_t taken);

/* Returns a copy of a shared message, for the port `to`. If out of memory, it counts a dead letter and
 * returns NULL. */
struct message *feed_copy(struct actor *owner, const struct message *shared, uint64_t to);
