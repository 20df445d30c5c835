/* A new subscription first gets its *snapshot*: the retained values that it matches, as they were when it
 * began. Its subscriber is *catching up* until it has had those, and the posts that came meanwhile.
 *
 * A snapshot copies nothing in advance. It walks the retained values in the order of their names, a portion
 * whenever the subscriber has taken the last one, and skips those that are newer than the subscription. If a
 * publish replaces a value that the walk has not reached, the old value is *held* for the subscriber. So is
 * every post to that subscriber, up to `mailbox_size`. Such a value directly follows its snapshot. A post
 * follows the snapshots of the subscriptions that are older than it, and comes before those of later ones.
 *
 * A value is left out if an older subscription of the same subscriber matches it, since that has given it.
 *
 * Everything here needs the exchange's lock, unless its comment says otherwise. */
#pragma once

#include "daemon/topic/retained.h"
#include "daemon/topic/subscription.h"

void catch_ups_init(struct exchange *exchange);

/* Begins the snapshot of a subscription that has just got its subscriber. Returns false if out of memory.
 * Nothing is sent until catch_up_advance, or catch_up_resume. */
bool snapshot_begin(struct exchange *exchange, struct subscription *subscription);

/* Call this before the subscription leaves its subscriber. If it is the last, all that is held goes into the
 * mailbox, whether or not it fits. */
void snapshot_cancel(struct subscription *subscription);

/* Call this before a value is replaced. `matches` are those of its name. */
void snapshots_keep_value(struct matches matches, const struct retained *replaced);

/* Holds a retained value from another node, which makes the subscriber catch up if it is not doing so.
 * Returns false, and leaves the value to the caller, if the subscriber has no memory for it. */
bool catch_up_add_value(struct subscriber *subscriber, struct message *value);
bool catch_up_holds_values(const struct subscriber *subscriber);

/* Sends a subscriber that is catching up its next portion. */
void catch_up_advance(struct catch_up *catch_up);

/* The rest need the lock of the subscriber's owner. The first two need no other. */

/* Has a task call catch_up_advance. */
void catch_up_resume(struct catch_up *catch_up);

/* The owner's mailbox has drained, so this resumes the catch-up if the last portion is mostly taken. */
void catch_up_on_room(struct catch_up *catch_up);

/* Whether a post of this cost may be held, and how it is. */
bool catch_up_has_room(const struct catch_up *catch_up, size_t cost);
void catch_up_hold(struct catch_up *catch_up, struct message *copy);
