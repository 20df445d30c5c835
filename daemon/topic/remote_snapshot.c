#include "daemon/topic/remote_snapshot.h"

#include "daemon/delivery/address.h"
#include "daemon/topic/catch_up.h"
#include "daemon/topic/misses.h"
#include "proto/glob_match.h"

#include <stdio.h>
#include <stdlib.h>

/* What a subscription has while any of its remote snapshots has not ended. Its owner pays for all of it. */
struct remote_snapshots {
    struct subscription *subscription;
    struct list topic_link;
    struct list snapshots;
    struct table seen; /* by the name's hash, which has 64 bits and a secret key, so no name is compared */
};

struct seen_name {
    struct table_entry entry;
    struct seen_publish publish; /* the last one, or zeroes */
    uint64_t published_ms;       /* of the newest value from a page, or 0 */
};

struct remote_snapshot {
    struct remote_snapshots *group; /* NULL if it was cancelled while its query was in flight */
    struct value_source *source;
    struct list group_link, source_link, subscriber_link;
    uint64_t began_after;        /* the exchange's last serial at that time */
    uint64_t query;              /* the serial of its query in flight, or 0 */
    bool is_cut_short;           /* the rest of this page is ignored, and will be asked for again */
    char cursor[NAME_LIMIT + 1]; /* the last name that it has passed */
};

static struct exchange *exchange_of(const struct value_source *source) {
    return source->peer->broker->exchange;
}

static struct account *account_of(const struct remote_snapshots *group) {
    return subscription_owner(group->subscription)->account;
}

static const char *pattern_of(const struct subscription *subscription) {
    return subscription->member.hub->name->text;
}

/* Beginning and ending */

static void make_due(struct remote_snapshot *snapshot) {
    struct value_source *source = snapshot->source;
    if (list_is_empty(&source->due))
        actor_wake(source->peer);
    list_move(&source->due, &snapshot->source_link);
    list_remove(&snapshot->subscriber_link);
}

static struct remote_snapshots *find_or_add_group(struct subscription *subscription) {
    struct remote_snapshots *group = subscription->remote_snapshots;
    if (group || !(group = calloc(1, sizeof *group)))
        return group;
    group->subscription = subscription;
    list_init(&group->snapshots);
    list_append(&subscription_topic(subscription)->remote_snapshots, &group->topic_link);
    account_charge(account_of(group), sizeof *group);
    return subscription->remote_snapshots = group;
}

static bool begin(struct subscription *subscription, struct value_source *source) {
    struct remote_snapshot *snapshot = malloc(sizeof *snapshot);
    struct remote_snapshots *group = snapshot ? find_or_add_group(subscription) : NULL;
    if (!group) {
        free(snapshot);
        return false;
    }
    *snapshot = (struct remote_snapshot){
        .group = group, .source = source, .began_after = exchange_of(source)->last_serial};
    list_append(&group->snapshots, &snapshot->group_link);
    list_init(&snapshot->source_link);
    list_init(&snapshot->subscriber_link);
    account_charge(account_of(group), sizeof *snapshot);
    make_due(snapshot);
    return true;
}

static void free_seen(struct table_entry *entry) {
    free(container_of(entry, struct seen_name, entry));
}

static void free_group(struct remote_snapshots *group) {
    account_refund(account_of(group), sizeof *group + group->seen.count * sizeof(struct seen_name));
    table_clear(&group->seen, free_seen);
    list_remove(&group->topic_link);
    group->subscription->remote_snapshots = NULL;
    free(group);
}

/* While its query is in flight, the struct remains to stand for that. */
static void leave_source(struct remote_snapshot *snapshot) {
    if (snapshot->query)
        return;
    list_remove(&snapshot->source_link);
    free(snapshot);
}

static void leave_group(struct remote_snapshot *snapshot) {
    account_refund(account_of(snapshot->group), sizeof *snapshot);
    list_remove(&snapshot->group_link);
    list_remove(&snapshot->subscriber_link);
    snapshot->group = NULL;
}

static void end(struct remote_snapshot *snapshot) {
    struct remote_snapshots *group = snapshot->group;
    if (group)
        leave_group(snapshot);
    if (group && list_is_empty(&group->snapshots))
        free_group(group);
    leave_source(snapshot);
}

void remote_snapshots_cancel(struct subscription *subscription) {
    struct remote_snapshots *group = subscription->remote_snapshots;
    if (!group)
        return;
    list_for_each (snapshot, &group->snapshots, struct remote_snapshot, group_link) {
        leave_group(snapshot);
        leave_source(snapshot);
    }
    free_group(group);
}

static bool wants_remote_values(const struct subscription *subscription) {
    struct actor *owner = subscription_owner(subscription);
    struct cluster_hooks *cluster = owner->broker->cluster;
    return !identity_is_remote(owner->identity) &&
           cluster->overlaps_export(cluster, pattern_of(subscription));
}

bool remote_snapshots_begin(struct exchange *exchange, struct subscription *subscription) {
    if (list_is_empty(&exchange->value_sources) || !wants_remote_values(subscription))
        return true;
    list_for_each (source, &exchange->value_sources, struct value_source, link)
        if (!begin(subscription, source)) {
            remote_snapshots_cancel(subscription);
            return false;
        }
    return true;
}

static void report_miss(struct subscription *subscription, const char *why) {
    struct actor *owner = subscription_owner(subscription);
    misses_count(owner->broker, 1);
    misses_add(subscription, 1);
    log_rate_limited(&owner->broker->refusal_log, "%s misses retained values of \"%s\" from another node: %s",
                     actor_title(owner).text, pattern_of(subscription), why);
}

static void give_up(struct subscription *subscription) {
    remote_snapshots_cancel(subscription);
    report_miss(subscription, "it has no memory left");
}

void value_source_open(struct value_source *source, struct actor *peer) {
    *source = (struct value_source){.peer = peer};
    list_init(&source->due);
    list_init(&source->asked);
    list_init(&source->awaiting_room);
    list_init(&source->postponed);
    struct exchange *exchange = exchange_of(source);
    lock_scope(exchange_lock(exchange));
    list_append(&exchange->value_sources, &source->link);
    table_for_each (subscriber, &exchange->subscribers, struct subscriber, entry)
        table_for_each (subscription, &subscriber->subscriptions, struct subscription, entry)
            if (wants_remote_values(subscription) && !begin(subscription, source))
                give_up(subscription);
}

void value_source_close(struct value_source *source) {
    lock_scope(exchange_lock(exchange_of(source)));
    list_remove(&source->link);
    list_move_all(&source->due, &source->asked);
    list_move_all(&source->due, &source->awaiting_room);
    list_move_all(&source->due, &source->postponed);
    list_for_each (snapshot, &source->due, struct remote_snapshot, source_link) {
        snapshot->query = 0;
        end(snapshot);
    }
}

/* What a subscription has seen */

/* Returns NULL if there is no memory. */
static struct seen_name *find_or_add_seen(struct remote_snapshots *group, uint64_t hash) {
    struct seen_name *seen = table_get(&group->seen, hash, struct seen_name, entry);
    if (seen || !account_has_room(account_of(group), sizeof *seen) || !(seen = calloc(1, sizeof *seen)))
        return seen;
    table_add(&group->seen, &seen->entry, hash);
    account_charge(account_of(group), sizeof *seen);
    return seen;
}

/* A subscription that cannot remember the name could later be given an older value, so it gets no more. */
void remote_snapshots_note_publish(struct matches matches, uint64_t name_hash,
                                   const struct seen_publish *publish) {
    for (size_t index = 0; index < matches.count; index++)
        list_for_each (group, &matches.topics[index]->remote_snapshots, struct remote_snapshots, topic_link) {
            struct seen_name *seen = find_or_add_seen(group, name_hash);
            if (seen)
                seen->publish = *publish;
            else
                give_up(group->subscription);
        }
}

/* A publish from before the snapshot began says nothing, since the node may have been down after it. One from
 * the same node can be older than the page's value, if it was sent for a subscription that has ended. */
static bool is_replaced_by(const struct remote_snapshot *snapshot, const struct retained_row *row,
                           const struct seen_publish *publish) {
    return publish->serial > snapshot->began_after &&
           (publish->sender != snapshot->source->peer->identity.id || publish->remote_serial >= row->serial);
}

static bool is_superseded(const struct remote_snapshot *snapshot, const struct retained_row *row,
                          uint64_t hash) {
    const struct seen_name *seen = table_get(&snapshot->group->seen, hash, struct seen_name, entry);
    if (seen && (is_replaced_by(snapshot, row, &seen->publish) || seen->published_ms >= row->published_ms))
        return true;
    const struct retained *local = retained_find(exchange_of(snapshot->source), row->name, row->name_size);
    return local && local->message->published_ms >= row->published_ms;
}

/* Queries */

static bool has_room_for_page(const struct remote_snapshot *snapshot) {
    return !catch_up_holds_values(snapshot->group->subscription->subscriber);
}

static void wait_for_room(struct remote_snapshot *snapshot) {
    list_move(&snapshot->source->awaiting_room, &snapshot->source_link);
    list_move(&snapshot->group->subscription->subscriber->awaiting_room, &snapshot->subscriber_link);
}

void remote_snapshots_on_room(struct subscriber *subscriber) {
    list_for_each (snapshot, &subscriber->awaiting_room, struct remote_snapshot, subscriber_link)
        make_due(snapshot);
}

void value_source_retry(struct value_source *source) {
    lock_scope(exchange_lock(exchange_of(source)));
    list_for_each (snapshot, &source->postponed, struct remote_snapshot, source_link)
        make_due(snapshot);
}

bool value_source_take_query(struct value_source *source, struct remote_query *out) {
    lock_scope(exchange_lock(exchange_of(source)));
    if (source->asked_count == QUERIES_IN_FLIGHT)
        return false;
    list_for_each (snapshot, &source->due, struct remote_snapshot, source_link) {
        if (!has_room_for_page(snapshot)) {
            wait_for_room(snapshot);
            continue;
        }
        list_move(&source->asked, &snapshot->source_link);
        source->asked_count++;
        snapshot->is_cut_short = false;
        snapshot->query = out->serial = ++source->last_query;
        snprintf(out->pattern, sizeof out->pattern, "%s", pattern_of(snapshot->group->subscription));
        memcpy(out->after, snapshot->cursor, sizeof out->after);
        return true;
    }
    return false;
}

/* Answers */

static struct remote_snapshot *find_asked(struct value_source *source, uint64_t serial) {
    list_for_each (snapshot, &source->asked, struct remote_snapshot, source_link)
        if (snapshot->query == serial)
            return snapshot;
    return NULL;
}

static const struct remote_snapshot *find_snapshot(const struct subscription *subscription,
                                                   const struct value_source *source) {
    if (subscription->remote_snapshots)
        list_for_each (snapshot, &subscription->remote_snapshots->snapshots, struct remote_snapshot,
                       group_link)
            if (snapshot->source == source)
                return snapshot;
    return NULL;
}

static bool has_passed(const struct remote_snapshot *snapshot, const struct retained_row *row) {
    return strncmp(snapshot->cursor, row->name, row->name_size) >= 0;
}

/* Whether another subscription of the same port has given it this value or a newer one. Their remote
 * snapshots run side by side and any of them can be cancelled, so the first to reach a name gives its value.
 */
static bool is_given_by_another(const struct remote_snapshot *snapshot, const struct retained_row *row,
                                uint64_t hash) {
    const struct subscription *subscription = snapshot->group->subscription;
    struct matches matches =
        exchange_match_hashed(exchange_of(snapshot->source), row->name, row->name_size, hash);
    for (size_t index = 0; index < matches.count; index++) {
        const struct subscription *other = subscriber_find(subscription->subscriber, matches.topics[index]);
        if (!other || other == subscription)
            continue;
        const struct remote_snapshot *theirs = find_snapshot(other, snapshot->source);
        if (!theirs || has_passed(theirs, row) || is_superseded(theirs, row, hash))
            return true;
    }
    return false;
}

static bool is_wanted(const struct remote_snapshot *snapshot, const struct retained_row *row, uint64_t hash) {
    const struct subscription *subscription = snapshot->group->subscription;
    if (!glob_match(pattern_of(subscription), row->name, row->name_size, GLOB_STAR_MATCHES_ALL) ||
        is_superseded(snapshot, row, hash) || is_given_by_another(snapshot, row, hash))
        return false;
    lock_scope(&subscription_owner(subscription)->lock);
    return actor_has_right(subscription_owner(subscription), TOPIC_READ, row->name, row->name_size);
}

/* Returns false if there is no memory for the value now. */
static bool give_value(struct remote_snapshot *snapshot, const struct retained_row *row, uint64_t hash) {
    struct remote_snapshots *group = snapshot->group;
    bool has_other_sources = group->snapshots.next != group->snapshots.previous;
    struct seen_name *seen = has_other_sources ? find_or_add_seen(group, hash) : NULL;
    struct message *value =
        seen || !has_other_sources ? message_new(row->value, row->name, row->name_size) : NULL;
    if (!value)
        return false;
    value->sender = snapshot->source->peer->identity;
    value->is_retained = true;
    value->published_ms = row->published_ms;
    if (!catch_up_add_value(group->subscription->subscriber, value)) {
        message_free(value);
        return false;
    }
    if (seen)
        seen->published_ms = row->published_ms;
    return true;
}

/* Returns false if the row has to be asked for again. */
static bool take_row(struct remote_snapshot *snapshot, const struct retained_row *row, enum row_check check) {
    uint64_t hash = name_hash(&snapshot->source->peer->broker->names, row->name, row->name_size);
    struct account *account = account_of(snapshot->group);
    if (check == ROW_NOT_EXPORTED || !is_wanted(snapshot, row, hash))
        return true;
    if (check == ROW_ACCEPTED && give_value(snapshot, row, hash))
        return true;
    /* As in a local snapshot, waiting might never help a value of over half the quota. */
    if (check == ROW_ACCEPTED && !(account_is_quota(account) && row->value.size > account_limit(account) / 2))
        return false;
    report_miss(snapshot->group->subscription, "a value is invalid, or too large for a limit of this node");
    return true;
}

bool value_source_add_row(struct value_source *source, uint64_t serial, const struct retained_row *row,
                          enum row_check check) {
    lock_scope(exchange_lock(exchange_of(source)));
    struct remote_snapshot *snapshot = find_asked(source, serial);
    if (!snapshot || !snapshot->group || snapshot->is_cut_short)
        return snapshot != NULL;
    snapshot->is_cut_short = !take_row(snapshot, row, check);
    if (!snapshot->is_cut_short)
        snprintf(snapshot->cursor, sizeof snapshot->cursor, "%.*s", (int)row->name_size, row->name);
    return true;
}

bool value_source_end_page(struct value_source *source, uint64_t serial, enum page_end page_end) {
    lock_scope(exchange_lock(exchange_of(source)));
    struct remote_snapshot *snapshot = find_asked(source, serial);
    if (!snapshot)
        return false;
    snapshot->query = 0;
    source->asked_count--;
    if (!snapshot->group || (page_end == PAGE_IS_LAST && !snapshot->is_cut_short))
        end(snapshot);
    else if (!has_room_for_page(snapshot))
        wait_for_room(snapshot);
    else if (page_end == PAGE_FAILED || snapshot->is_cut_short)
        list_move(&source->postponed, &snapshot->source_link);
    else
        make_due(snapshot);
    return true;
}
