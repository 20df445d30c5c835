#include "daemon/topic/catch_up.h"

#include "daemon/delivery/admission.h"
#include "daemon/topic/misses.h"
#include "daemon/topic/remote_snapshot.h"
#include "proto/glob_match.h"

#include <stdlib.h>
#include <sys/param.h>

/* A small portion keeps a thousand subscribers that start together from filling a thousand mailboxes. */
enum { PORTION_SIZE = 256 << 10, NAMES_PER_STEP = 2048 };
#define MEMORY_RETRY_TIME (100 * MILLISECOND)

struct catch_up {
    struct exchange *exchange;
    struct subscriber *subscriber; /* NULL once it has ended; the task then frees it */
    struct list snapshots;         /* of subscriptions, oldest first */
    struct list held;              /* the messages that come before the first snapshot */
    size_t held_post_bytes, held_value_count;
    struct list retry_link; /* in the exchange's `short_of_memory` */
    struct task task;
    uint8_t cursor_size;
    char cursor[NAME_LIMIT]; /* the last name that the first snapshot has passed */

    /* Under the owner's lock. */
    bool is_scheduled;
    uint64_t resume_at; /* the next portion is due when the port has received this many messages */
};

static struct actor *owner_of(const struct catch_up *catch_up) {
    return catch_up->subscriber->port->owner;
}

/* Holding. What is held counts against the owner's account. */

static void charge(struct catch_up *catch_up, const struct message *message) {
    catch_up->held_value_count += message->is_retained;
    catch_up->held_post_bytes += message->is_retained ? 0 : message_cost(message);
    account_charge(owner_of(catch_up)->account, message_own_cost(message));
    quota_charge(owner_of(catch_up)->account, message_shared_cost(message));
}

static struct message *take_held(struct catch_up *catch_up) {
    struct message *message = container_of(list_pop(&catch_up->held), struct message, mail.link);
    catch_up->held_value_count -= message->is_retained;
    catch_up->held_post_bytes -= message->is_retained ? 0 : message_cost(message);
    account_refund(owner_of(catch_up)->account, message_own_cost(message));
    quota_refund(owner_of(catch_up)->account, message_shared_cost(message));
    return message;
}

/* Retained values are paced and never missed, so only the posts count against `mailbox_size`. */
bool catch_up_has_room(const struct catch_up *catch_up, size_t cost) {
    struct actor *owner = owner_of(catch_up);
    return catch_up->held_post_bytes + cost <= owner->broker->limits.mailbox_size &&
           account_has_room(owner->account, cost);
}

/* The list of the messages that follow this link of `snapshots`, which may be its head. */
static struct list *held_after(struct catch_up *catch_up, struct list *link) {
    return link == &catch_up->snapshots ? &catch_up->held
                                        : &container_of(link, struct subscription, catch_up_link)->held;
}

void catch_up_hold(struct catch_up *catch_up, struct message *copy) {
    list_append(held_after(catch_up, catch_up->snapshots.previous), &copy->mail.link);
    charge(catch_up, copy);
}

static bool has_passed(const struct subscription *subscription, const struct retained *retained) {
    const struct catch_up *catch_up = subscription->subscriber->catch_up;
    return list_first(&catch_up->snapshots, struct subscription, catch_up_link) == subscription &&
           skip_node_compare(&retained->node, catch_up->cursor, catch_up->cursor_size) <= 0;
}

static void keep_value(struct subscription *subscription, const struct message *value) {
    struct catch_up *catch_up = subscription->subscriber->catch_up;
    struct actor *owner = owner_of(catch_up);
    lock_acquire(&owner->lock);
    if (subscription_covers(subscription, value)) {
        struct message *copy =
            account_has_room(owner->account, message_cost(value)) ? retained_copy(value) : NULL;
        if (!copy) {
            misses_record_and_unlock(subscription, value);
            return;
        }
        list_prepend(&subscription->held, &copy->mail.link);
        charge(catch_up, copy);
    }
    lock_release(&owner->lock);
}

void snapshots_keep_value(struct matches matches, const struct retained *replaced) {
    for (size_t index = 0; index < matches.count; index++)
        list_for_each (subscription, &matches.topics[index]->snapshots, struct subscription,
                       topic_snapshot_link)
            if (replaced->serial < subscription->serial && !has_passed(subscription, replaced) &&
                !subscription_has_older(subscription, matches))
                keep_value(subscription, replaced->message);
}

/* Sending, with the owner's lock held */

/* Why a step has ended. */
enum pause { PAUSE_NONE, PAUSE_FOR_OTHERS, PAUSE_FOR_ROOM, PAUSE_FOR_MEMORY };

struct step {
    struct catch_up *catch_up;
    unsigned names, messages;
    size_t bytes;
};

/* Counts one more name. A step always gets to its first, even in a turn that is spent. */
static bool is_step_over(struct step *step) {
    return step->names++ && (step->names > NAMES_PER_STEP || turn_is_spent());
}

static void add_to_portion(struct step *step, struct message *copy) {
    step->messages++;
    step->bytes += message_cost(copy);
    subscriber_enqueue(step->catch_up->subscriber, copy);
}

/* An empty mailbox takes even a value that is larger than a reload has made the mailbox since. */
static bool fits_now(struct actor *owner, size_t cost) {
    return !owner->mailbox.used || fits_mailbox(owner, ADMISSION_NORMAL, cost);
}

static size_t portion_size(const struct actor *owner) {
    return (size_t)MIN(PORTION_SIZE, owner->broker->limits.mailbox_size / 4 + 1);
}

static bool is_wanted(const struct subscription *subscription, const struct retained *retained) {
    struct exchange *exchange = subscription->subscriber->catch_up->exchange;
    const char *name = retained->node.name;
    size_t size = retained->node.name_size;
    if (retained->serial > subscription->serial ||
        !glob_match(subscription->member.hub->name->text, name, size, GLOB_STAR_MATCHES_ALL) ||
        !subscription_covers(subscription, retained->message))
        return false;
    if (subscription->subscriber->subscriptions.count == 1)
        return true;
    return !subscription_has_older(subscription, exchange_match(exchange, name, size));
}

static bool exceeds_half_of_quota(const struct actor *owner, size_t cost) {
    return account_is_quota(owner->account) && cost > account_limit(owner->account) / 2;
}

/* What is held behind the snapshot can fill the quota, and is refunded only after the snapshot. So an empty
 * mailbox then takes one value beyond the quota. That needs little memory, since a large payload is shared.
 */
static bool has_memory_for_value(const struct catch_up *catch_up, size_t cost) {
    struct actor *owner = owner_of(catch_up);
    bool may_overdraw = (catch_up->held_post_bytes || catch_up->held_value_count) && !owner->mailbox.used &&
                        !exceeds_half_of_quota(owner, cost);
    return (may_overdraw || fits_quota(owner, cost)) &&
           account_has_room_for_message(owner->account, owner->mailbox.used, cost);
}

static enum pause send_value(struct step *step, struct subscription *subscription,
                             const struct message *value) {
    struct actor *owner = owner_of(step->catch_up);
    size_t cost = message_cost(value);
    if (step->bytes >= portion_size(owner) || !fits_now(owner, cost))
        return PAUSE_FOR_ROOM;
    struct message *copy = has_memory_for_value(step->catch_up, cost) ? retained_copy(value) : NULL;
    if (copy) {
        add_to_portion(step, copy);
    } else if (exceeds_half_of_quota(owner, cost)) {
        misses_record_and_unlock(subscription, value); /* waiting might never help */
        lock_acquire(&owner->lock);
    } else {
        return PAUSE_FOR_MEMORY;
    }
    return PAUSE_NONE;
}

static void end_snapshot(struct subscription *subscription) {
    struct catch_up *catch_up = subscription->subscriber->catch_up;
    if (list_first(&catch_up->snapshots, struct subscription, catch_up_link) == subscription)
        catch_up->cursor_size = 0;
    list_move_all(held_after(catch_up, subscription->catch_up_link.previous), &subscription->held);
    list_remove(&subscription->catch_up_link);
    list_remove(&subscription->topic_snapshot_link);
}

static enum pause send_snapshot(struct step *step, struct subscription *subscription) {
    struct catch_up *catch_up = step->catch_up;
    const char *pattern = subscription->member.hub->name->text;
    struct retained *at =
        retained_first_candidate(catch_up->exchange, pattern, catch_up->cursor, catch_up->cursor_size);
    for (; at; at = retained_next_candidate(at, pattern)) {
        enum pause pause = is_step_over(step)            ? PAUSE_FOR_OTHERS
                           : is_wanted(subscription, at) ? send_value(step, subscription, at->message)
                                                         : PAUSE_NONE;
        if (pause)
            return pause;
        catch_up->cursor_size = at->node.name_size;
        memcpy(catch_up->cursor, at->node.name, at->node.name_size);
    }
    end_snapshot(subscription);
    return PAUSE_NONE;
}

/* A reload may have withdrawn the right to the message since it was held. A message cannot be freed under the
 * owner's lock, so such a one goes to `dropped`. */
static void send_first_held(struct step *step, struct list *dropped) {
    struct message *message = take_held(step->catch_up);
    if (actor_has_right(owner_of(step->catch_up), TOPIC_READ, message_name(message), message->name_size))
        add_to_portion(step, message);
    else
        list_append(dropped, &message->mail.link);
}

/* The catch-up may end between two pages from another node, and posts then need the mailbox. So held values
 * leave most of it free. */
static bool has_portion_waiting(const struct step *step) {
    const struct port *port = step->catch_up->subscriber->port;
    return (port->queued > step->messages ? port->owner->mailbox.used : step->bytes) >=
           portion_size(port->owner);
}

static enum pause send_held(struct step *step, struct list *dropped) {
    struct catch_up *catch_up = step->catch_up;
    for (struct message *first; (first = list_first(&catch_up->held, struct message, mail.link));) {
        if (is_step_over(step))
            return PAUSE_FOR_OTHERS;
        if (!fits_now(owner_of(catch_up), message_cost(first)) ||
            (first->is_retained && has_portion_waiting(step)))
            return PAUSE_FOR_ROOM;
        send_first_held(step, dropped);
    }
    return PAUSE_NONE;
}

static enum pause send_some(struct step *step, struct list *dropped) {
    list_for_each (subscription, &step->catch_up->snapshots, struct subscription, catch_up_link) {
        enum pause pause = send_held(step, dropped);
        if (pause || (pause = send_snapshot(step, subscription)))
            return pause;
    }
    return send_held(step, dropped);
}

static void end_catch_up(struct catch_up *catch_up) {
    struct subscriber *subscriber = catch_up->subscriber;
    account_refund(owner_of(catch_up)->account, sizeof *catch_up);
    list_remove(&catch_up->retry_link);
    subscriber->catch_up = NULL;
    catch_up->subscriber = NULL;
    if (!catch_up->is_scheduled)
        free(catch_up);
    misses_report(subscriber);
}

static void finish_step_and_unlock(struct actor *owner, const struct step *step, struct list *dropped) {
    notify_and_unlock(owner);
    turn_add_work(step->names);
    list_for_each (message, dropped, struct message, mail.link)
        message_free(message);
}

void catch_up_advance(struct catch_up *catch_up) {
    struct exchange *exchange = catch_up->exchange;
    struct subscriber *subscriber = catch_up->subscriber;
    struct port *port = subscriber->port;
    struct step step = {.catch_up = catch_up};
    DEFINE_LIST(dropped);
    assert(lock_is_held(exchange_lock(exchange)));
    lock_acquire(&port->owner->lock);
    enum pause pause = send_some(&step, &dropped);
    if (pause == PAUSE_FOR_MEMORY) { /* which can come free without any change in the mailbox */
        list_move(&exchange->short_of_memory, &catch_up->retry_link);
        timer_arm(&exchange->actor.broker->timers, &exchange->retry_timer, clock_now() + MEMORY_RETRY_TIME);
    }
    if (pause == PAUSE_NONE) {
        end_catch_up(catch_up);
    } else if (pause == PAUSE_FOR_OTHERS && !step.messages) {
        catch_up_resume(catch_up);
    } else {
        catch_up->resume_at = port->received + port->queued - step.messages / 2;
        subscriber_wait_for_room(catch_up->subscriber);
    }
    finish_step_and_unlock(port->owner, &step, &dropped);
    if (!catch_up_holds_values(subscriber))
        remote_snapshots_on_room(subscriber);
}

/* Resuming */

static void run(struct task *task) {
    struct catch_up *catch_up = container_of(task, struct catch_up, task);
    lock_scope(exchange_lock(catch_up->exchange));
    if (!catch_up->subscriber) {
        free(catch_up);
        return;
    }
    lock_acquire(&owner_of(catch_up)->lock);
    catch_up->is_scheduled = false;
    lock_release(&owner_of(catch_up)->lock);
    catch_up_advance(catch_up);
}

void catch_up_resume(struct catch_up *catch_up) {
    struct actor *owner = owner_of(catch_up);
    assert(lock_is_held(&owner->lock));
    if (!catch_up->is_scheduled)
        scheduler_submit_bulk(&owner->broker->scheduler, &catch_up->task, owner->identity.id);
    catch_up->is_scheduled = true;
}

void catch_up_on_room(struct catch_up *catch_up) {
    const struct port *port = catch_up->subscriber->port;
    if (!port->queued || port->received >= catch_up->resume_at)
        catch_up_resume(catch_up);
    else
        subscriber_wait_for_room(catch_up->subscriber);
}

static void retry_all(struct timer *timer, uint64_t now) {
    (void)now;
    struct exchange *exchange = container_of(timer, struct exchange, retry_timer);
    lock_acquire(exchange_lock(exchange));
    list_for_each (catch_up, &exchange->short_of_memory, struct catch_up, retry_link) {
        lock_scope(&owner_of(catch_up)->lock);
        list_remove(&catch_up->retry_link);
        catch_up_resume(catch_up);
    }
    lock_release(exchange_lock(exchange));
}

/* Beginning and ending */

void catch_ups_init(struct exchange *exchange) {
    list_init(&exchange->short_of_memory);
    exchange->retry_timer.on_expiry = retry_all;
}

static bool begin_catch_up(struct exchange *exchange, struct subscriber *subscriber) {
    struct catch_up *catch_up = malloc(sizeof *catch_up);
    if (!catch_up)
        return false;
    *catch_up = (struct catch_up){.exchange = exchange,
                                  .subscriber = subscriber,
                                  .task = {.run = run, .id = exchange->actor.identity.id}};
    list_init(&catch_up->snapshots);
    list_init(&catch_up->held);
    list_init(&catch_up->retry_link);
    account_charge(owner_of(catch_up)->account, sizeof *catch_up);
    lock_scope(&owner_of(catch_up)->lock);
    subscriber->catch_up = catch_up;
    return true;
}

/* Beyond the first, values leave half of a quota for the posts that come meanwhile. */
bool catch_up_add_value(struct subscriber *subscriber, struct message *value) {
    struct actor *owner = subscriber->port->owner;
    bool is_new = !subscriber->catch_up;
    bool leaves_half = account_is_quota(owner->account) && catch_up_holds_values(subscriber);
    if (!account_has_room(owner->account,
                          message_cost(value) +
                              (leaves_half ? (size_t)(account_limit(owner->account) / 2) : 0)) ||
        (is_new && !begin_catch_up(owner->broker->exchange, subscriber)))
        return false;
    lock_scope(&owner->lock);
    catch_up_hold(subscriber->catch_up, value);
    if (is_new)
        catch_up_resume(subscriber->catch_up);
    return true;
}

bool catch_up_holds_values(const struct subscriber *subscriber) {
    return subscriber->catch_up && subscriber->catch_up->held_value_count;
}

/* Another node asks for the values that its own subscribers need, and plain NATS clients get none. */
bool snapshot_begin(struct exchange *exchange, struct subscription *subscription) {
    struct subscriber *subscriber = subscription->subscriber;
    struct topic *topic = subscription_topic(subscription);
    if (identity_is_remote(subscriber->port->owner->identity) ||
        !retained_first_candidate(exchange, topic->hub.name->text, "", 0))
        return true;
    if (!subscriber->catch_up && !begin_catch_up(exchange, subscriber))
        return false;
    list_append(&subscriber->catch_up->snapshots, &subscription->catch_up_link);
    list_append(&topic->snapshots, &subscription->topic_snapshot_link);
    return true;
}

void snapshot_cancel(struct subscription *subscription) {
    struct catch_up *catch_up = subscription->subscriber->catch_up;
    if (!catch_up)
        return;
    end_snapshot(subscription);
    if (subscription->subscriber->subscriptions.count > 1)
        return;
    struct actor *owner = owner_of(catch_up);
    struct step step = {.catch_up = catch_up};
    DEFINE_LIST(dropped);
    lock_acquire(&owner->lock);
    while (!list_is_empty(&catch_up->held))
        send_first_held(&step, &dropped);
    end_catch_up(catch_up);
    finish_step_and_unlock(owner, &step, &dropped);
}
