#include "daemon/topic/topic.h"

#include "daemon/delivery/receive.h"
#include "daemon/dispatch/member.h"
#include "daemon/topic/catch_up.h"
#include "daemon/topic/misses.h"
#include "daemon/topic/publish.h"
#include "daemon/topic/remote_snapshot.h"

static struct exchange *exchange_of(const struct hub *hub) {
    return hub->actor.broker->exchange;
}

/* Posts */

static int admit(const struct send_attempt *attempt, struct fault *fault) {
    const struct port *port = attempt->message->port;
    const struct topic *topic = topic_of(hub_of(port->owner));
    if (topic->is_pattern)
        return name_check(topic->hub.name->text, topic->hub.name->size, fault)
                   ? fault->code
                   : port_not_open(port->id, fault);
    if (attempt->message->is_call)
        return fault_set(fault, ISO_E_INVALID, "%s is a topic, which takes posts and no calls",
                         actor_title(port->owner).text);
    if (relaxed_load(&port->closed) || actor_state(port->owner) != ACTOR_OPEN)
        return explain_refusal(port, fault);
    return attempt->sender ? ADMIT_UNLOCKED : 0;
}

/* Only the daemon's own messages pass through the mailbox. A notification has no name yet. */
static bool dispatch_one(struct hub *hub) {
    struct message *message = hub_pop(hub);
    struct message *named = message_new(message_value(message), hub->name->text, hub->name->size);
    if (named) {
        named->port = hub->port;
        named->to = hub->port->id;
        named->sender = message->sender;
        named->mail.mark = message->mail.mark;
        publish_accepted(named);
    } else {
        misses_count(hub->actor.broker, 1);
        count_finished(message);
    }
    message_free(message);
    return true;
}

/* Subscriptions */

static void on_open(struct hub *hub) {
    struct topic *topic = container_of(hub, struct topic, hub);
    hub->kind = NAME_TOPIC;
    topic->is_pattern = name_is_pattern(hub->name->text, hub->name->size);
    list_init(&topic->subscriptions);
    list_init(&topic->snapshots);
    list_init(&topic->remote_snapshots);
    lock_init(&hub->actor.lock, LOCK_TOPIC);
}

static bool on_room(struct membership *membership) {
    struct subscriber *subscriber = container_of(membership, struct subscriber, membership);
    if (subscriber->catch_up)
        catch_up_on_room(subscriber->catch_up);
    else
        misses_report(subscriber);
    return true;
}

/* Gives the subscription to the subscriber of its member's port. Returns false if out of memory. */
static bool bind(struct exchange *exchange, struct subscription *subscription) {
    static const struct membership_ops ops = {.on_room = on_room};
    if (!subscriber_add(exchange, subscription))
        return false;
    if (!subscription->subscriber->membership.ops)
        subscription->subscriber->membership.ops = &ops;
    if (remote_snapshots_begin(exchange, subscription) && snapshot_begin(exchange, subscription))
        return true;
    remote_snapshots_cancel(subscription);
    subscriber_remove(exchange, subscription);
    return false;
}

static void unbind(struct exchange *exchange, struct subscription *subscription) {
    remote_snapshots_cancel(subscription);
    snapshot_cancel(subscription);
    subscriber_remove(exchange, subscription);
}

static int begin(struct exchange *exchange, struct subscription *subscription, struct fault *fault) {
    int error = subscription_link(exchange, subscription, fault);
    if (error)
        return error;
    if (!bind(exchange, subscription)) {
        subscription_unlink(exchange, subscription);
        return fault_no_memory(fault);
    }
    misses_on_join(subscription, 0);
    return 0;
}

static int on_join(struct member *member, const struct member_options *options, struct fault *fault) {
    struct exchange *exchange = exchange_of(member->hub);
    struct subscription *subscription = subscription_of(member);
    subscription->reports_misses = options->reports_misses;
    list_init(&subscription->topic_snapshot_link);
    list_init(&subscription->catch_up_link);
    list_init(&subscription->held);
    list_init(&subscription->miss_link);
    if (!member->is_accepting || options->is_dormant)
        return 0;
    lock_scope(exchange_lock(exchange));
    int error = begin(exchange, subscription, fault);
    if (!error && subscription->subscriber->catch_up)
        catch_up_advance(subscription->subscriber->catch_up);
    return error;
}

/* The subscription misses the posts that are in the backlog for it. */
static void end(struct exchange *exchange, struct subscription *subscription) {
    misses_count(exchange->actor.broker,
                 subscription_topic(subscription)->posts_in_backlog - subscription->next_post);
    subscription_unlink(exchange, subscription);
}

static void end_if_bound(struct exchange *exchange, struct subscription *subscription) {
    if (!subscription->subscriber)
        return;
    misses_on_leave(subscription);
    unbind(exchange, subscription);
    end(exchange, subscription);
}

static void on_leave(struct member *member) {
    struct exchange *exchange = exchange_of(member->hub);
    lock_scope(exchange_lock(exchange));
    end_if_bound(exchange, subscription_of(member));
}

/* Live reloads */

/* New code has not seen the retained values, so the subscription gets a snapshot again. Returns false if out
 * of memory. */
static bool follow_redirect(struct exchange *exchange, struct subscription *subscription) {
    uint64_t last_from_backlog = subscription->subscriber->last_from_backlog;
    uint32_t missed = misses_before_move(subscription);
    unbind(exchange, subscription);
    if (!bind(exchange, subscription)) {
        end(exchange, subscription);
        return false;
    }
    misses_on_join(subscription, missed);
    if (last_from_backlog > subscription->subscriber->last_from_backlog)
        subscription->subscriber->last_from_backlog = last_from_backlog;
    return true;
}

static void begin_for_successor(struct exchange *exchange, struct subscription *subscription) {
    struct port *port = subscription->member.port;
    if (subscription->subscriber ? subscription->subscriber->port == port
                                 : !subscription->member.is_accepting)
        return;
    if (subscription->subscriber ? !follow_redirect(exchange, subscription)
                                 : begin(exchange, subscription, &(struct fault){0}) != 0) {
        log_error("%s could not keep its subscription to \"%s\": out of memory",
                  actor_title(port->owner).text, subscription->member.hub->name->text);
        return;
    }
    lock_scope(&port->owner->lock);
    if (subscription->subscriber->catch_up)
        catch_up_resume(subscription->subscriber->catch_up);
}

static void for_each_subscription(struct actor *owner, void (*visit)(struct exchange *exchange,
                                                                     struct subscription *subscription)) {
    list_for_each (port, &owner->ports, struct port, owner_link)
        list_for_each (member, &port->memberships, struct member, membership.port_link)
            if (actor_is_topic(&member->hub->actor))
                visit(owner->broker->exchange, subscription_of(member));
}

/* This is one step, or a post could reach both an old port and a new one, or neither. */
static void switch_owner(struct actor *old, struct actor *successor) {
    lock_scope(exchange_lock(old->broker->exchange));
    for_each_subscription(successor, begin_for_successor);
    for_each_subscription(old, end_if_bound);
}

static void on_members_change(struct hub *hub, const struct actor *owner) {
    struct cluster_hooks *cluster = owner->broker->cluster;
    if (cluster && !identity_is_remote(owner->identity))
        cluster->on_topic_change(cluster, hub->name);
}

const struct hub_ops topic_ops = {.actor = {HUB_ACTOR_OPS, .noun = "name", .admit = admit,
                                            .accept = publish_posted, .explain_refusal = hub_explain_refusal,
                                            .has_no_backlog = true},
                                  .size = sizeof(struct topic),
                                  .member_size = sizeof(struct subscription),
                                  .dispatch_one = dispatch_one,
                                  .on_open = on_open,
                                  .on_join = on_join,
                                  .on_leave = on_leave,
                                  .switch_owner = switch_owner,
                                  .on_members_change = on_members_change,
                                  .members_hold_name = true,
                                  .is_topic = true};
