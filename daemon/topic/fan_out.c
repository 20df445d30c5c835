#include "daemon/topic/fan_out.h"

#include "daemon/delivery/receive.h"
#include "daemon/topic/catch_up.h"
#include "daemon/topic/misses.h"

#include <stdlib.h>

enum {
    SUBSCRIPTIONS_AT_ONCE = 4096,
    LARGEST_SHARED_MESSAGE = 1024, /* a connection does not keep a larger value until it is finished */
    BYTES_PER_WORK_UNIT =
        512, /* each subscriber will copy or decode the payload, though this code does not */
};

/* A shared message begins with more references than can be given away, to save an atomic step for each. */
#define SHARED_REFERENCES ((size_t)INT32_MAX)

/* Copying */

struct source {
    const struct message *message;
    uint64_t serial;
    struct blob *payload;   /* for the copies to share; NULL until one needs it */
    struct blob *flattened; /* the same without pointers, for processes, if the message has pointers */
    struct message *shared; /* for the receivers that need no copy; NULL until one is offered it */
    unsigned share_count;   /* how many references to it have been given away */
};

static void source_deinit(struct source *source) {
    if (source->payload)
        blob_release(source->payload);
    if (source->flattened)
        blob_release(source->flattened);
    if (source->shared)
        message_release_shared(source->shared, SHARED_REFERENCES - source->share_count);
}

/* Sets `*out` to the payload that this owner's copy shares, or to NULL if the copy has its own. Returns false
 * if there is no memory for it. A connection would have to flatten a value with pointers into its own buffer,
 * so processes share a payload that is flat already. */
static bool find_payload(struct source *source, const struct actor *owner, struct blob **out) {
    const struct message *post = source->message;
    bool must_flatten = post->referenced_size && owner->ops->is_process;
    size_t size = (size_t)post->size + (must_flatten ? post->referenced_size : 0);
    *out = NULL;
    if (size <= LARGEST_COPIED_PAYLOAD)
        return true;
    struct blob **payload = must_flatten ? &source->flattened : &source->payload;
    struct account *account = &owner->broker->account;
    if (!*payload && account_has_room(account, size))
        *payload = blob_of_value(account, message_value(post), must_flatten);
    return (*out = *payload) != NULL;
}

static bool has_room(const struct subscriber *subscriber, const struct message *post, bool shares_payload) {
    struct actor *owner = subscriber->port->owner;
    size_t cost = message_cost(post);
    if (subscriber->catch_up)
        return catch_up_has_room(subscriber->catch_up, cost);
    size_t own_cost = cost - post->referenced_size - (shares_payload ? post->size : 0);
    return check_room(owner, ADMISSION_NORMAL, cost) == ROOM_OK &&
           account_has_room_for_message(owner->account, owner->mailbox.used, own_cost);
}

/* Tries to queue the post without a copy. A copy is needed to carry a count of misses, or to be traced. */
static bool add_shared(struct source *source, struct subscription *subscription, struct blob *payload) {
    const struct message *post = source->message;
    struct port *port = subscription->subscriber->port;
    struct actor *owner = port->owner;
    if (!owner->ops->add_shared || post->size > LARGEST_SHARED_MESSAGE || post->referenced_size ||
        subscription->subscriber->catch_up || misses_are_pending(subscription) || is_traced(owner->broker))
        return false;
    if (!source->shared) {
        if (!(source->shared = message_copy(post, payload)))
            return false;
        message_copy_envelope(source->shared, post);
        atomic_init(&source->shared->references, SHARED_REFERENCES);
    }
    bool is_added = owner->ops->add_shared(port, source->shared);
    source->share_count += is_added;
    return is_added;
}

/* `last_offered` is the subscriber's record of the last post that came this way, so that it gets one copy.
 * The sender's quota does not pay for a copy, or a subscriber that does not read would stop the publisher. */
static inline __attribute__((always_inline)) void
offer_copy(struct source *source, struct subscription *subscription, uint64_t *last_offered) {
    const struct message *post = source->message;
    struct subscriber *subscriber = subscription->subscriber;
    struct actor *owner = subscriber->port->owner;
    if (*last_offered == source->serial || (post->is_local_only && identity_is_remote(owner->identity)))
        return;
    *last_offered = source->serial;
    struct blob *payload;
    bool has_payload = find_payload(source, owner, &payload);
    lock_acquire(&owner->lock);
    if (!subscription_covers(subscription, post)) {
        turn_add_work(1);
        lock_release(&owner->lock);
        return;
    }
    size_t work = message_cost(post) / BYTES_PER_WORK_UNIT;
    bool fits = has_payload && has_room(subscriber, post, payload);
    if (fits && add_shared(source, subscription, payload)) {
        turn_add_work(source->share_count % 2 + work); /* it takes less than half as long as a copy */
        counter_add(COUNTER_POSTS_ACCEPTED, message_is_counted(post));
        notify_and_unlock(owner);
        return;
    }
    turn_add_work(1 + work);
    struct message *copy = fits ? message_copy(post, payload) : NULL;
    if (!copy) {
        misses_record_and_unlock(subscription, post);
        return;
    }
    message_copy_envelope(copy, post);
    if (subscription_is_relayed(subscription)) {
        misses_report(subscriber);
        if (post->updates_retained)
            copy->publish_serial = source->serial;
    }
    copy->missed = misses_take(subscription);
    if (subscriber->catch_up) {
        catch_up_hold(subscriber->catch_up, copy);
        lock_release(&owner->lock);
        return;
    }
    subscriber_enqueue(subscriber, copy);
    notify_and_unlock(owner);
}

void fan_out_now(const struct fan_out *fan_out, uint64_t serial) {
    struct source source = {.message = fan_out->message, .serial = serial};
    for (size_t index = 0; index < fan_out->matches.count; index++)
        list_for_each (subscription, &fan_out->matches.topics[index]->subscriptions, struct subscription,
                       topic_link)
            offer_copy(&source, subscription, &subscription->subscriber->last_direct);
    source_deinit(&source);
}

/* The backlog */

struct backlog_post {
    struct list link;
    struct message *message;
    struct source source;
    struct receipt *receipt;
    bool finishes;
    uint32_t *name_count, *sender_count; /* in the backlog's `by_name` and `by_sender` */
    size_t topic_count;
    struct {
        struct topic *topic; /* its port is retained, which keeps it in memory even if it closes */
        uint64_t number;     /* of this post, among the topic's `posts_in_backlog` */
    } topics[];
};

static size_t name_bucket(const struct fan_out *fan_out) {
    return fan_out->name_hash % BACKLOG_BUCKETS;
}

static size_t sender_bucket(const struct fan_out *fan_out) {
    return fan_out->message->sender.id % BACKLOG_BUCKETS;
}

bool fan_out_needs_backlog(const struct exchange *exchange, const struct fan_out *fan_out) {
    const struct backlog *backlog = &exchange->backlog;
    size_t count = 0;
    for (size_t index = 0; index < fan_out->matches.count; index++)
        count += fan_out->matches.topics[index]->subscription_count;
    return count > SUBSCRIPTIONS_AT_ONCE ||
           (count && backlog->bytes &&
            (backlog->by_name[name_bucket(fan_out)] || backlog->by_sender[sender_bucket(fan_out)]));
}

bool backlog_is_full(const struct exchange *exchange, size_t cost) {
    return exchange->backlog.bytes &&
           exchange->backlog.bytes + cost > exchange->actor.broker->limits.mailbox_size;
}

bool backlog_has_passed(const struct exchange *exchange, uint64_t serial) {
    const struct backlog_post *first = list_first(&exchange->backlog.posts, struct backlog_post, link);
    return !first || first->source.serial > serial;
}

static size_t cost_of(const struct backlog_post *post) {
    return sizeof *post + post->topic_count * sizeof *post->topics + message_cost(post->message);
}

/* The blobs in the message have charged the daemon's account themselves. */
static size_t own_cost_of(const struct backlog_post *post) {
    return cost_of(post) - message_shared_cost(post->message);
}

struct backlog_post *backlog_prepare(struct exchange *exchange, const struct fan_out *fan_out) {
    struct backlog_post *post = malloc(sizeof *post + fan_out->matches.count * sizeof *post->topics);
    struct message *message = post ? message_copy(fan_out->message, NULL) : NULL;
    if (!message) {
        free(post);
        return NULL;
    }
    message_copy_envelope(message, fan_out->message);
    message->to = fan_out->message->to;
    message->is_local_only = fan_out->message->is_local_only;
    *post = (struct backlog_post){.message = message,
                                  .source.message = message,
                                  .name_count = &exchange->backlog.by_name[name_bucket(fan_out)],
                                  .sender_count = &exchange->backlog.by_sender[sender_bucket(fan_out)],
                                  .topic_count = fan_out->matches.count};
    for (size_t index = 0; index < post->topic_count; index++) {
        struct topic *topic = post->topics[index].topic = fan_out->matches.topics[index];
        post->topics[index].number = topic->posts_in_backlog++;
        port_retain(topic->hub.port);
    }
    return post;
}

static void schedule(struct exchange *exchange) {
    scheduler_submit_bulk(&exchange->actor.broker->scheduler, &exchange->backlog.task,
                          exchange->actor.identity.id);
}

void backlog_add(struct exchange *exchange, struct backlog_post *post, uint64_t serial,
                 struct receipt *receipt, bool finishes) {
    struct backlog *backlog = &exchange->backlog;
    post->source.serial = serial;
    post->receipt = receipt;
    post->finishes = finishes;
    ++*post->name_count;
    ++*post->sender_count;
    backlog->bytes += cost_of(post);
    account_charge(exchange->actor.account, own_cost_of(post));
    if (list_is_empty(&backlog->posts)) {
        relaxed_store(&exchange->actor.broker->has_topic_backlog, true);
        schedule(exchange);
    }
    list_append(&backlog->posts, &post->link);
}

/* Copies the backlog's first post to the next subscriptions, within the budget. Returns true if all have it.
 */
static bool copy_to_some(struct backlog *backlog, struct backlog_post *post, unsigned *budget) {
    for (; backlog->topic_index < post->topic_count; backlog->topic_index++, backlog->next_link = NULL) {
        struct list *end = &post->topics[backlog->topic_index].topic->subscriptions;
        uint64_t number = post->topics[backlog->topic_index].number;
        if (!backlog->next_link)
            backlog->next_link = end->next;
        for (; backlog->next_link != end; backlog->next_link = backlog->next_link->next) {
            if (!*budget)
                return false;
            --*budget;
            struct subscription *subscription =
                container_of(backlog->next_link, struct subscription, topic_link);
            if (subscription->next_post > number)
                continue;
            subscription->next_post = number + 1;
            offer_copy(&post->source, subscription, &subscription->subscriber->last_from_backlog);
        }
    }
    backlog->topic_index = 0;
    return true;
}

static void remove_post(struct exchange *exchange, struct backlog_post *post, struct list *done) {
    --*post->name_count;
    --*post->sender_count;
    exchange->backlog.bytes -= cost_of(post);
    account_refund(exchange->actor.account, own_cost_of(post));
    if (post->finishes)
        count_finished(post->message);
    list_move(done, &post->link);
}

static void free_post(struct backlog_post *post) {
    if (post->receipt)
        receipt_end_part(post->receipt, NULL);
    for (size_t index = 0; index < post->topic_count; index++)
        port_release(post->topics[index].topic->hub.port);
    source_deinit(&post->source);
    message_free(post->message);
    free(post);
}

static void run_step(struct task *task) {
    struct exchange *exchange = container_of(task, struct exchange, backlog.task);
    struct backlog *backlog = &exchange->backlog;
    DEFINE_LIST(done);
    unsigned budget = SUBSCRIPTIONS_AT_ONCE;
    lock_acquire(exchange_lock(exchange));
    list_for_each (post, &backlog->posts, struct backlog_post, link) {
        if (turn_is_spent() || !budget-- || !copy_to_some(backlog, post, &budget))
            break;
        remove_post(exchange, post, &done);
    }
    if (list_is_empty(&backlog->posts))
        relaxed_store(&exchange->actor.broker->has_topic_backlog, false);
    else
        schedule(exchange);
    lock_release(exchange_lock(exchange));
    list_for_each (post, &done, struct backlog_post, link)
        free_post(post);
}

void fan_out_init(struct exchange *exchange) {
    list_init(&exchange->backlog.posts);
    exchange->backlog.task = (struct task){.run = run_step, .id = exchange->actor.identity.id};
}
