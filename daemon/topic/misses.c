#include "daemon/topic/misses.h"

#include "daemon/delivery/admission.h"
#include "daemon/topic/subscription.h"

#include <inttypes.h>
#include <stdio.h>
#include <sys/param.h>

void misses_report(struct subscriber *subscriber) {
    struct actor *owner = subscriber->port->owner;
    assert(lock_is_held(&owner->lock));
    list_for_each (subscription, &subscriber->unreported, struct subscription, miss_link) {
        const struct name *name = subscription->member.hub->name;
        list_remove(&subscription->miss_link);
        struct message *report =
            relaxed_load(&subscription->missed) ? message_new(VALUE_NIL, name->text, name->size) : NULL;
        if (!report)
            continue;
        report->port = subscriber->port;
        report->to = subscriber->port->id;
        report->sender = owner->broker->identity;
        report->missed = misses_take(subscription);
        enqueue_new(NULL, report);
    }
}

/* A mailbox that is empty will never drain, so its report is queued at once. Such a subscriber has missed a
 * post because of a limit on memory, or because another node dropped it. A report must not overtake the posts
 * that a catch-up holds, so then the end of the catch-up queues it. */
static void add_and_unlock(struct subscription *subscription, uint64_t count) {
    struct subscriber *subscriber = subscription->subscriber;
    struct actor *owner = subscriber->port->owner;
    uint64_t total = relaxed_load(&subscription->missed) + MIN(count, UINT32_MAX);
    relaxed_store(&subscription->missed, (uint32_t)MIN(total, UINT32_MAX));
    list_move(subscription->reports_misses ? &subscriber->unreported : &subscriber->awaiting_post,
              &subscription->miss_link);
    if (!subscription->reports_misses || subscriber->catch_up) {
        lock_release(&owner->lock);
    } else if (owner->mailbox.used) {
        subscriber_wait_for_room(subscriber);
        lock_release(&owner->lock);
    } else {
        misses_report(subscriber);
        notify_and_unlock(owner);
    }
}

static void pass_to_subscriber(struct subscription *subscription) {
    subscription->subscriber->missed = misses_take(subscription);
    list_remove(&subscription->miss_link);
}

void misses_on_join(struct subscription *subscription, uint32_t count) {
    struct subscriber *subscriber = subscription->subscriber;
    lock_scope(&subscriber->port->owner->lock);
    relaxed_store(&subscription->missed, count);
    if (count)
        list_move(&subscriber->awaiting_post, &subscription->miss_link);
    if (subscriber->pattern_count)
        list_for_each (each, &subscriber->awaiting_post, struct subscription, miss_link)
            pass_to_subscriber(each);
}

void misses_on_leave(struct subscription *subscription) {
    if (!subscription->subscriber->pattern_count || subscription_is_relayed(subscription))
        return;
    lock_scope(&subscription_owner(subscription)->lock);
    pass_to_subscriber(subscription);
}

uint32_t misses_before_move(struct subscription *subscription) {
    lock_scope(&subscription_owner(subscription)->lock);
    return misses_take(subscription);
}

void misses_add(struct subscription *subscription, uint64_t count) {
    lock_acquire(&subscription_owner(subscription)->lock);
    add_and_unlock(subscription, count);
}

/* The caller may be going through the matches of this same name, which a new search leaves as they are. */
static void add_to_other_matches(const struct subscription *subscription, const struct message *message) {
    struct exchange *exchange = subscription_owner(subscription)->broker->exchange;
    struct matches matches = exchange_match(exchange, message_name(message), message->name_size);
    for (size_t index = 0; index < matches.count; index++) {
        struct subscription *other = subscriber_find(subscription->subscriber, matches.topics[index]);
        if (other && other != subscription)
            misses_add(other, 1);
    }
}

static void log_first_miss(const struct subscription *subscription, size_t queued) {
    struct actor *owner = subscription_owner(subscription);
    char user[24] = "";
    if (!identity_is_remote(owner->identity))
        snprintf(user, sizeof user, " of uid %" PRIu32, owner->identity.uid);
    log_rate_limited(&owner->broker->refusal_log,
                     "%s%s has %zu bytes queued and no room%s, so it misses messages of the %s \"%s\"",
                     actor_title(owner).text, user, queued,
                     subscription->subscriber->catch_up ? " behind its snapshot" : "",
                     hub_kind_name(subscription->member.hub), subscription->member.hub->name->text);
}

void misses_count(struct broker *broker, uint64_t count) {
    counter_add(COUNTER_TOPIC_MISSES, count);
    relaxed_add(&broker->refused, count);
    relaxed_add(&broker->refusals[-ISO_E_FULL], count);
}

void misses_record_and_unlock(struct subscription *subscription, const struct message *message) {
    struct actor *owner = subscription_owner(subscription);
    struct broker *broker = owner->broker;
    bool is_first = !relaxed_load(&subscription->missed);
    size_t queued = owner->mailbox.used;
    misses_count(broker, 1);
    add_and_unlock(subscription, 1);
    if (subscription_is_relayed(subscription))
        add_to_other_matches(subscription, message);
    if (is_first)
        log_first_miss(subscription, queued);
    if (is_first || is_traced(broker))
        broker->observer->on_miss(owner, message, is_first);
}

void misses_add_to_all(struct exchange *exchange, const char *name, size_t size, uint64_t count) {
    lock_scope(exchange_lock(exchange));
    struct matches matches = exchange_match(exchange, name, size);
    for (size_t index = 0; index < matches.count; index++)
        list_for_each (subscription, &matches.topics[index]->subscriptions, struct subscription, topic_link) {
            struct actor *owner = subscription_owner(subscription);
            if (identity_is_remote(owner->identity) || subscription_has_older(subscription, matches))
                continue;
            lock_acquire(&owner->lock);
            if (actor_has_right(owner, TOPIC_READ, name, size))
                add_and_unlock(subscription, count);
            else
                lock_release(&owner->lock);
        }
}

void misses_add_to_topic(struct exchange *exchange, const char *pattern, uint64_t count) {
    struct port *port;
    struct name *name = name_acquire(&exchange->actor.broker->names, pattern, strlen(pattern), &port);
    if (!name)
        return;
    if (actor_is_topic(port->owner)) {
        lock_scope(exchange_lock(exchange));
        list_for_each (subscription, &topic_of(hub_of(port->owner))->subscriptions, struct subscription,
                       topic_link)
            if (!identity_is_remote(subscription_owner(subscription)->identity))
                misses_add(subscription, count);
    }
    port_release(port);
    name_release(name);
}
