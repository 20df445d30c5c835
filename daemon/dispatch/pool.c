#include "daemon/dispatch/pool.h"

#include "daemon/delivery/admission.h"
#include "daemon/delivery/call.h"
#include "daemon/dispatch/member.h"
#include "daemon/dispatch/provider.h"

#include <inttypes.h>

enum { IDLE_SECONDS = 5, SHORT_QUEUE = 256 };

/* Calls that have ended in the queue. Dispatch drops one when it is the oldest message. */

static bool is_ended_call(const struct message *message) {
    return message->call && call_is_cancelled(message->call);
}

static void free_ended_call(struct message *message) {
    request_release(message->call);
    message_free(message);
}

/* With the hub's lock held: drops those that are behind the oldest message. */
static void drop_ended_calls(struct hub *hub) {
    hub->has_ended_calls = false;
    for (struct message *kept = hub->port->first; kept && kept->next_for_port;) {
        if (!is_ended_call(kept->next_for_port)) {
            kept = kept->next_for_port;
            continue;
        }
        struct message *message = mailbox_remove_after(&hub->actor.mailbox, kept);
        mailbox_refund_message(&hub->actor.mailbox, hub->actor.account, message);
        free_ended_call(message);
    }
}

/* Members that stay at their concurrency. A member that keeps its posts, to batch them for example, gets no
 * more, and nothing else would say why. The log names each member once. */

/* With the hub's lock held. Returns false unless the member may still have to be named later. */
static bool log_if_idle(struct member *member, uint64_t now) {
    struct hub *hub = member->hub;
    if (!member->concurrency || member->in_flight < member->concurrency || member->last_forwarded == NEVER)
        return false;
    if (now < member->last_forwarded + IDLE_SECONDS * SECOND)
        return true;
    member->last_forwarded = NEVER;
    log_rate_limited(&hub->actor.broker->crowding_log,
                     "%s has been at its concurrency (%" PRIu32
                     ") in the pool \"%s\" for %d s, while %" PRIu32
                     " wait for it; if it is idle, it must finish the messages that it keeps",
                     actor_title(member->port->owner).text, member->concurrency, hub->name->text,
                     IDLE_SECONDS, hub->port->queued);
    return false;
}

static void on_idle_timer(struct timer *timer, uint64_t now) {
    struct hub *hub = container_of(timer, struct hub, idle_timer);
    lock_acquire(&hub->actor.lock);
    hub->idle_timer_is_armed = false;
    bool drops = hub->has_ended_calls && !actor_is_closed(&hub->actor);
    if (drops)
        drop_ended_calls(hub);
    if (hub->port->first)
        list_for_each (member, &hub->members, struct member, hub_link)
            hub->idle_timer_is_armed |= log_if_idle(member, now);
    if (hub->idle_timer_is_armed)
        timer_arm(&hub->actor.broker->timers, timer, now + SECOND);
    if (drops)
        hub_dispatch_and_unlock(&hub->actor);
    else
        lock_release(&hub->actor.lock);
}

static void arm_idle_timer(struct hub *hub) {
    if (hub->idle_timer_is_armed || hub_is_queue(hub)) /* it is usual for a job to take long */
        return;
    hub->idle_timer_is_armed = true;
    if (!hub->idle_timer.on_expiry)
        hub->idle_timer.on_expiry = on_idle_timer;
    timer_arm(&hub->actor.broker->timers, &hub->idle_timer, clock_now() + SECOND);
}

/* A long queue is searched only once a second, or many cancellations would take quadratic time. */
static void on_queued_call_end(struct actor *actor) {
    struct hub *hub = hub_of(actor);
    lock_acquire(&actor->lock);
    if (actor_is_closed(actor)) {
        lock_release(&actor->lock);
        return;
    }
    hub->has_ended_calls = true;
    if (hub->port->queued <= SHORT_QUEUE)
        drop_ended_calls(hub);
    else
        arm_idle_timer(hub);
    hub_dispatch_and_unlock(actor);
}

/* Dispatch */

/* With the lock of the member's owner held. A member with nothing in flight takes a message even if its
 * mailbox is full of other mail, so that the pool always makes progress. Its user may go past the quota by
 * one message. */
static bool can_take(const struct member *member, size_t cost) {
    struct actor *owner = member->port->owner;
    if (check_room(owner, ADMISSION_NORMAL, cost) == ROOM_OK)
        return true;
    return !member->in_flight &&
           (!account_is_quota(owner->account) ||
            quota_can_overdraw(owner->account, cost, owner->broker->limits.message_size));
}

static bool forward_to_least_loaded(struct hub *hub, const struct message *message) {
    struct pqueue_node *least = hub->by_load.first;
    if (!least)
        return false;
    if (least->key >= LOAD_AT_CONCURRENCY) {
        arm_idle_timer(hub);
        return false;
    }
    struct member *member = container_of(least, struct member, load);
    size_t cost = message_cost(message);
    if (hub->window && member->in_flight && member->bytes_in_flight + cost > hub->window)
        return false;
    struct actor *owner = member->port->owner;
    lock_acquire(&owner->lock);
    if (can_take(member, cost)) {
        member_forward_and_unlock(member);
        return true;
    }
    /* The pool stalls: no other member is tried. It goes on when a member finishes, or this
     * mailbox drains. */
    list_move(&owner->stalled_memberships, &member->membership.stalled_link);
    lock_release(&owner->lock);
    return false;
}

bool pool_dispatch_one(struct hub *hub) {
    struct message *message = hub->port->first;
    if (is_ended_call(message)) {
        free_ended_call(hub_pop(hub));
        return true;
    }
    if (forward_to_least_loaded(hub, message))
        return true;
    if (hub->activates_provider)
        provider_activate(hub);
    return false;
}

/* Any member may get the message. One that joins later and does not accept descriptors refuses it then. */
static bool accepts_descriptors(struct actor *actor) {
    lock_scope(&actor->lock);
    list_for_each (member, &hub_of(actor)->members, struct member, hub_link)
        if (member->port && member->port->owner->ops->is_process &&
            !actor_accepts_descriptors(member->port->owner))
            return false;
    return true;
}

/* Users know a pool or a topic only as a name, so that is its noun. */
const struct hub_ops pool_ops = {
    .actor = {HUB_ACTOR_OPS, .noun = "name", .explain_refusal = hub_explain_refusal,
              .on_queued_call_end = on_queued_call_end, .accepts_descriptors = accepts_descriptors},
    .size = sizeof(struct hub),
    .dispatch_one = pool_dispatch_one,
    .members_hold_name = true};
