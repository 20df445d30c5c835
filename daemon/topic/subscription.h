/* Which subscribers there are, and which topics match a name. Everything here needs the exchange's lock. */
#pragma once

#include "daemon/delivery/admission.h"
#include "daemon/topic/exchange.h"

/* These add a subscription to its topic's list, and remove it. Link it before subscriber_add, and unlink it
 * after subscriber_remove. */
int subscription_link(struct exchange *exchange, struct subscription *subscription, struct fault *fault);
void subscription_unlink(struct exchange *exchange, struct subscription *subscription);

/* Adds a subscription to the subscriber of its member's port, which is made if there is none. It returns
 * false if out of memory. */
bool subscriber_add(struct exchange *exchange, struct subscription *subscription);

/* Frees the subscriber with its last subscription, so that must have no catch-up by then. */
void subscriber_remove(struct exchange *exchange, struct subscription *subscription);

/* The subscriber's subscription to this topic, or NULL. */
struct subscription *subscriber_find(struct subscriber *subscriber, const struct topic *topic);

/* The topic of the name itself, if it has any subscription, is first. */
struct matches {
    struct topic **topics;
    size_t count;
    uint64_t number; /* what each of them has as its `last_match` */
};

/* The result is valid until the next call, or until the lock is released. `hash` is from name_hash. */
struct matches exchange_match_hashed(struct exchange *exchange, const char *name, size_t size, uint64_t hash);

static inline struct matches exchange_match(struct exchange *exchange, const char *name, size_t size) {
    return exchange_match_hashed(exchange, name, size, name_hash(&exchange->actor.broker->names, name, size));
}

/* Whether the subscriber had one of these topics already when it made this subscription. */
bool subscription_has_older(const struct subscription *subscription, struct matches matches);

/* With the lock of the subscriber's owner held as well: whether that may be given a message to this name. The
 * right to a topic that is no pattern was checked when it joined, and a reload takes the topic from it. */
static inline bool subscription_covers(const struct subscription *subscription, const struct message *post) {
    return !subscription_topic(subscription)->is_pattern ||
           actor_has_right(subscription_owner(subscription), TOPIC_READ, message_name(post), post->name_size);
}

/* With the lock of the subscriber's owner held as well: counts a copy as accepted, and queues it. */
static inline void subscriber_enqueue(struct subscriber *subscriber, struct message *copy) {
    counter_add(COUNTER_POSTS_ACCEPTED, message_is_counted(copy));
    enqueue_forwarded(subscriber->port, copy);
}
