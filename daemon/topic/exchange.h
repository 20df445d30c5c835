/* The *exchange* is the actor that every publish goes through. Its lock guards all subscriptions, retained
 * values and captures, so a publish and a subscription are each one step, and one comes wholly before the
 * other. That is why a snapshot has no gap.
 *
 *     publish.h       accepts a message, and finds the topics that match its name
 *     retained.h      keeps it as the name's current value
 *     capture.h       gives it to durable queues, and receipt.h makes the publisher wait for those
 *     fan_out.h       copies it to the subscribers
 *     catch_up.h      holds those copies back while a subscriber is still getting its snapshot
 *     remote_snapshot.h  adds the values that other nodes retain
 *
 * A *topic* is a hub whose members are *subscriptions* (topic.h). Its name is an ordinary one or a pattern.
 * A *subscriber* is a port with all its subscriptions (subscription.h).
 *
 * This header has the state that those modules share. */
#pragma once

#include "daemon/base/text_list.h"
#include "daemon/dispatch/hub.h"
#include "daemon/topic/pattern_index.h"
#include "daemon/topic/skip_list.h"

struct topic {
    struct hub hub;
    bool is_pattern;

    /* Under the exchange's lock. The topic is in the exchange's `topics` or `patterns` while it has any
     * subscription. */
    struct list subscriptions;
    size_t subscription_count;
    struct list snapshots;        /* those of its subscriptions that are still to get their snapshots */
    struct list remote_snapshots; /* of those that are still to get other nodes' values */
    uint64_t posts_in_backlog;    /* counts all of its posts that have ever gone into the backlog */
    uint64_t last_match;          /* of the exchange's `match_count`: the last one that has found it */
    union {
        struct table_entry entry;
        struct pattern_entry pattern;
    };
};

/* The fields are under the exchange's lock, unless a comment says otherwise. */
struct subscription {
    struct member member;
    struct subscriber *subscriber; /* NULL if it gets no posts, as when its owner is stopping */
    struct list topic_link;
    struct table_entry entry; /* in the subscriber's `subscriptions` */
    uint64_t serial;          /* it comes after every publish and subscription with a lower one */
    uint64_t next_post;       /* of the topic's `posts_in_backlog`: the first that it is still to get */
    struct list topic_snapshot_link, catch_up_link; /* both are in use until it has had its snapshot */
    struct list held; /* the messages that are to follow that snapshot, before the next one */
    struct remote_snapshots *remote_snapshots; /* or NULL */

    /* See misses.h. These are written under the lock of the subscriber's owner. */
    bool reports_misses;
    _Atomic uint32_t missed;
    struct list miss_link; /* in the subscriber's `unreported` or `awaiting_post` */
};

struct subscriber {
    struct port *port;                       /* retained */
    uint64_t last_direct, last_from_backlog; /* the serials of the last posts that were offered to it */
    struct catch_up *catch_up;               /* or NULL; written under its owner's lock as well */
    struct table_entry entry;                /* in the exchange's `subscribers` */
    struct table subscriptions;              /* by topic */
    size_t pattern_count;                    /* of those subscriptions */
    struct list awaiting_room; /* its remote snapshots that wait for the catch-up to send its values */
    struct {
        uint64_t number, serial; /* of a call of exchange_match, and of its oldest subscription among those */
    } oldest_match;

    /* Under its owner's lock. Only `ops` and `stalled_link` of the membership are in use. */
    struct membership membership;
    struct list unreported;    /* the subscriptions that are due a miss report */
    struct list awaiting_post; /* the other subscriptions that may have a count of misses */
    uint32_t missed; /* the count that its next post carries, whichever subscription that comes through */
};

enum { BACKLOG_BUCKETS = 1024 };

/* The posts that are accepted and not yet copied to all their subscribers (fan_out.h). */
struct backlog {
    struct list posts;
    size_t bytes;
    /* How many of the posts have a name or a sender with each hash. */
    uint32_t by_name[BACKLOG_BUCKETS], by_sender[BACKLOG_BUCKETS];
    size_t topic_index;     /* among the first post's topics: the one whose subscriptions are getting it */
    struct list *next_link; /* in that topic's `subscriptions`; NULL if the topic is not begun */
    struct task task;       /* scheduled while there are any posts */
};

struct retained_values {
    struct skip_list by_name;
    struct table payers; /* by uid */
    uint64_t count, bytes;

    /* Each value that differs from the disk's is in one of these lists, also if it is cleared. */
    struct list changed;      /* since the last save began */
    struct list due;          /* before that */
    struct list being_saved;  /* in the disk's present batch */
    struct skip_list cleared; /* the cleared values among those; none of their names is in `by_name` */

    bool has_unread;                   /* the database has not opened yet, and may hold any value */
    struct text_list cleared_patterns; /* which of those are cleared */

    /* Optional, with the exchange's lock held: there is something new to save. */
    void (*on_change)(void *context);
    void *context;
};

struct exchange {
    struct actor actor;
    struct port *port; /* stands for every name that has no topic; it takes nothing that is sent to its id */
    bool refuses_publishes; /* the daemon is stopping, and could no longer store them */
    uint64_t last_serial;
    struct table topics; /* by name */
    struct pattern_index patterns, captures;
    struct buffer matches; /* has room for a pointer to each pattern, and one more */
    uint64_t match_count;  /* the calls of exchange_match */
    struct table subscribers;
    struct list short_of_memory; /* the catch-ups that `retry_timer` resumes */
    struct timer retry_timer;
    struct retained_values retained;
    struct backlog backlog;

    /* For the bridge to other nodes. */
    struct list value_sources;
    struct list capture_patterns;
    struct actor *capture_watcher; /* or NULL */
    atomic_bool have_captures_changed;
    struct log_limiter capture_log;
};

static inline struct lock *exchange_lock(struct exchange *exchange) {
    return &exchange->actor.lock;
}

static inline struct topic *topic_of(const struct hub *hub) {
    assert(hub->kind == NAME_TOPIC);
    return container_of(hub, struct topic, hub);
}

static inline struct subscription *subscription_of(const struct member *member) {
    assert(member->hub->kind == NAME_TOPIC);
    return container_of(member, struct subscription, member);
}

static inline struct topic *subscription_topic(const struct subscription *subscription) {
    return topic_of(subscription->member.hub);
}

static inline struct actor *subscription_owner(const struct subscription *subscription) {
    return subscription->subscriber->port->owner;
}
