/* What a subscription has missed for lack of room. Its next post carries the count. If it has asked for
 * `report_misses`, and gets room before such a post comes, a *miss report* carries the count instead. That is
 * a nil message from the daemon, which has the name or the pattern of the subscription.
 *
 * If a port has patterns, a change of its subscriptions can change which of them a name comes through. So the
 * counts then pass to the subscriber, whose next post carries them, and no gap in a name goes untold. */
#pragma once

#include "daemon/topic/exchange.h"

/* With the locks of the exchange and of the subscriber's owner held: counts a refusal, and tells the log and
 * the observer. This releases the owner's lock. */
void misses_record_and_unlock(struct subscription *subscription, const struct message *message);

/* Counts refusals, and tells nobody. It suits a subscription that is ending. */
void misses_count(struct broker *broker, uint64_t count);

/* With the exchange's lock held: adds to what the subscription will be told, and counts nothing. */
void misses_add(struct subscription *subscription, uint64_t count);

/* With no lock held, for posts from another node that never reached the exchange. The first tells the local
 * subscribers that match a name. The second tells only the subscriptions of this very name or pattern. */
void misses_add_to_all(struct exchange *exchange, const char *name, size_t size, uint64_t count);
void misses_add_to_topic(struct exchange *exchange, const char *pattern, uint64_t count);

/* Whether the subscription is another node's. Such a one stands for subscriptions there, which need not match
 * the same names as the node's others. So each of its misses counts for every subscription of the node that
 * matches, and it is told only by miss reports, which are queued before the next post. */
static inline bool subscription_is_relayed(const struct subscription *subscription) {
    return subscription->reports_misses && identity_is_remote(subscription_owner(subscription)->identity);
}

/* These three need the exchange's lock. A subscription has joined its subscriber, is about to leave it, or is
 * about to move to another port in a reload. `count` is 0, or what misses_before_move has returned. */
void misses_on_join(struct subscription *subscription, uint32_t count);
void misses_on_leave(struct subscription *subscription);
uint32_t misses_before_move(struct subscription *subscription);

/* The rest need the lock of the subscriber's owner. */

/* Queues the miss reports that are due. The caller tells the owner of them, unless it is the owner's runner.
 */
void misses_report(struct subscriber *subscriber);

static inline bool misses_are_pending(const struct subscription *subscription) {
    return relaxed_load(&subscription->missed) || subscription->subscriber->missed;
}

/* Returns the count, with the subscriber's own, for a message that is about to carry it. */
static inline uint32_t misses_take(struct subscription *subscription) {
    uint64_t count = (uint64_t)relaxed_load(&subscription->missed) + subscription->subscriber->missed;
    relaxed_store(&subscription->missed, 0);
    subscription->subscriber->missed = 0;
    return count < UINT32_MAX ? (uint32_t)count : UINT32_MAX;
}

/* Has `on_room` of the subscriber's membership called, once its owner's mailbox has drained. */
static inline void subscriber_wait_for_room(struct subscriber *subscriber) {
    list_move(&subscriber->port->owner->stalled_memberships, &subscriber->membership.stalled_link);
}
