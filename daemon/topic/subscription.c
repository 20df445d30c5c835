#include "daemon/topic/subscription.h"

#include <stdlib.h>
#include <sys/param.h>

static_assert(sizeof(struct pattern_node) + 2 * sizeof(void *) <= PATTERN_COST_PER_BYTE,
              "hub_cost covers a pattern's nodes");

enum { SEARCH_STEPS_PER_WORK_UNIT = 32 };

/* Topics */

static size_t index_cost(const struct topic *topic) {
    return topic->hub.name->size * (size_t)PATTERN_COST_PER_BYTE;
}

static int add_topic(struct exchange *exchange, struct topic *topic, const struct actor *subscriber,
                     struct fault *fault) {
    const struct name *name = topic->hub.name;
    if (!topic->is_pattern) {
        table_add(&exchange->topics, &topic->entry, name->entry.hash);
        return 0;
    }
    size_t most_matches = pattern_index_count(&exchange->patterns) + 2;
    exchange->matches.failed = false;
    if (!buffer_reserve(&exchange->matches, most_matches * sizeof(struct topic *)))
        return fault_no_memory(fault);
    uint32_t uid = account_is_restricted(subscriber->account) ? subscriber->identity.uid : NO_STAR_LIMIT;
    int error = pattern_index_add(&exchange->patterns, &topic->pattern, name->text, uid, fault);
    if (!error)
        account_charge(topic->hub.actor.account, index_cost(topic));
    return error;
}

static void remove_topic(struct exchange *exchange, struct topic *topic) {
    if (!topic->is_pattern) {
        table_remove(&exchange->topics, &topic->entry);
        return;
    }
    pattern_index_remove(&exchange->patterns, &topic->pattern);
    account_refund(topic->hub.actor.account, index_cost(topic));
}

int subscription_link(struct exchange *exchange, struct subscription *subscription, struct fault *fault) {
    struct topic *topic = subscription_topic(subscription);
    assert(lock_is_held(exchange_lock(exchange)));
    int error =
        topic->subscription_count ? 0 : add_topic(exchange, topic, subscription->member.port->owner, fault);
    if (error)
        return error;
    topic->subscription_count++;
    list_append(&topic->subscriptions, &subscription->topic_link);
    subscription->next_post = topic->posts_in_backlog;
    return 0;
}

void subscription_unlink(struct exchange *exchange, struct subscription *subscription) {
    struct topic *topic = subscription_topic(subscription);
    assert(lock_is_held(exchange_lock(exchange)));
    if (exchange->backlog.next_link == &subscription->topic_link)
        exchange->backlog.next_link = subscription->topic_link.next;
    list_remove(&subscription->topic_link);
    if (!--topic->subscription_count)
        remove_topic(exchange, topic);
}

static void add_match(struct matches *matches, struct topic *topic) {
    topic->last_match = matches->number;
    matches->topics[matches->count++] = topic;
}

static void add_pattern_match(struct pattern_entry *entry, void *matches) {
    add_match(matches, container_of(entry, struct topic, pattern));
}

/* Users choose the patterns, so the search counts against the turn. */
struct matches exchange_match_hashed(struct exchange *exchange, const char *name, size_t size,
                                     uint64_t hash) {
    assert(lock_is_held(exchange_lock(exchange)));
    struct matches matches = {(struct topic **)(void *)exchange->matches.data, 0, ++exchange->match_count};
    table_for_each_match (topic, &exchange->topics, hash, struct topic, entry)
        if (topic->hub.name->size == size && memcmp(topic->hub.name->text, name, size) == 0)
            add_match(&matches, topic);
    if (pattern_index_count(&exchange->patterns)) {
        size_t steps = pattern_index_search(&exchange->patterns, name, size, add_pattern_match, &matches);
        turn_add_work(steps / SEARCH_STEPS_PER_WORK_UNIT + matches.count);
    }
    return matches;
}

/* Subscribers */

static uint64_t hash_of_topic(const struct topic *topic) {
    return hash_id(topic->hub.actor.identity.id);
}

static struct subscriber *find_or_add_subscriber(struct exchange *exchange, struct port *port) {
    struct subscriber *subscriber =
        table_get(&exchange->subscribers, hash_id(port->id), struct subscriber, entry);
    if (subscriber || !(subscriber = calloc(1, sizeof *subscriber)))
        return subscriber;
    subscriber->port = port_retain(port);
    list_init(&subscriber->membership.stalled_link);
    list_init(&subscriber->unreported);
    list_init(&subscriber->awaiting_post);
    list_init(&subscriber->awaiting_room);
    table_add(&exchange->subscribers, &subscriber->entry, hash_id(port->id));
    account_charge(port->owner->account, sizeof *subscriber);
    return subscriber;
}

bool subscriber_add(struct exchange *exchange, struct subscription *subscription) {
    assert(lock_is_held(exchange_lock(exchange)) && !subscription->subscriber);
    struct subscriber *subscriber = find_or_add_subscriber(exchange, subscription->member.port);
    if (!subscriber)
        return false;
    subscription->subscriber = subscriber;
    subscription->serial = ++exchange->last_serial;
    subscriber->pattern_count += subscription_topic(subscription)->is_pattern;
    table_add(&subscriber->subscriptions, &subscription->entry,
              hash_of_topic(subscription_topic(subscription)));
    return true;
}

void subscriber_remove(struct exchange *exchange, struct subscription *subscription) {
    struct subscriber *subscriber = subscription->subscriber;
    struct actor *owner = subscriber->port->owner;
    table_remove(&subscriber->subscriptions, &subscription->entry);
    subscriber->pattern_count -= subscription_topic(subscription)->is_pattern;
    subscription->subscriber = NULL;
    lock_acquire(&owner->lock);
    list_remove(&subscription->miss_link);
    if (!subscriber->subscriptions.count)
        list_remove(&subscriber->membership.stalled_link);
    lock_release(&owner->lock);
    if (subscriber->subscriptions.count)
        return;
    assert(!subscriber->catch_up);
    table_remove(&exchange->subscribers, &subscriber->entry);
    account_refund(owner->account, sizeof *subscriber);
    port_release(subscriber->port);
    free(subscriber);
}

struct subscription *subscriber_find(struct subscriber *subscriber, const struct topic *topic) {
    return table_get(&subscriber->subscriptions, hash_of_topic(topic), struct subscription, entry);
}

/* Either set may have thousands, so this goes through the smaller one. */
static uint64_t find_oldest_serial(struct subscriber *subscriber, struct matches matches) {
    uint64_t oldest = UINT64_MAX;
    if (subscriber->subscriptions.count < matches.count) {
        table_for_each (each, &subscriber->subscriptions, struct subscription, entry)
            if (subscription_topic(each)->last_match == matches.number)
                oldest = MIN(oldest, each->serial);
        return oldest;
    }
    for (size_t index = 0; index < matches.count; index++) {
        const struct subscription *each = subscriber_find(subscriber, matches.topics[index]);
        if (each)
            oldest = MIN(oldest, each->serial);
    }
    return oldest;
}

/* A caller may ask this for each of the matches, so the answer is cached, or the work would be quadratic. */
bool subscription_has_older(const struct subscription *subscription, struct matches matches) {
    struct subscriber *subscriber = subscription->subscriber;
    if (subscriber->oldest_match.number != matches.number) {
        subscriber->oldest_match.number = matches.number;
        subscriber->oldest_match.serial = find_oldest_serial(subscriber, matches);
    }
    return subscriber->oldest_match.serial < subscription->serial;
}
