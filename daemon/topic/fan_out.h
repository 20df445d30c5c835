/* Gives each subscriber that matches a post one copy of it. This never waits for a subscriber: one that has
 * no room misses the post, and is told so later (misses.h).
 *
 * A receiver with the operation `add_shared` may take a reference to one shared message in place of a copy.
 *
 * The publisher's thread makes the copies, and counts them against its turn. Only a post with thousands of
 * subscriptions goes into the *backlog*, which a task copies in steps. So does a later post with the name or
 * the sender of one that is there, which keeps the order of both. Other posts pass the backlog.
 *
 * Everything here needs the exchange's lock. */
#pragma once

#include "daemon/topic/receipt.h"
#include "daemon/topic/subscription.h"

void fan_out_init(struct exchange *exchange);

/* A post, and where it is to go. */
struct fan_out {
    const struct message *message;
    uint64_t name_hash;
    struct matches matches;
};

bool fan_out_needs_backlog(const struct exchange *exchange, const struct fan_out *fan_out);

/* Makes all the copies. */
void fan_out_now(const struct fan_out *fan_out, uint64_t serial);

/* Whether a post of this cost would take the backlog past `mailbox_size`. */
bool backlog_is_full(const struct exchange *exchange, size_t cost);

/* Whether every post up to this serial has been copied. */
bool backlog_has_passed(const struct exchange *exchange, uint64_t serial);

/* Makes the backlog's own copy of a post, or returns NULL if out of memory. backlog_add must follow. */
struct backlog_post *backlog_prepare(struct exchange *exchange, const struct fan_out *fan_out);

/* When the post has been copied, this ends a part of the receipt if that is not NULL. If `finishes`, it then
 * counts the post as finished. */
void backlog_add(struct exchange *exchange, struct backlog_post *post, uint64_t serial,
                 struct receipt *receipt, bool finishes);
