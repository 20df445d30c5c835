/* How messages go through a hub. */
#include "daemon/dispatch/hub.h"

#include "daemon/delivery/call.h"
#include "daemon/delivery/enqueue.h"
#include "daemon/delivery/send.h"

#include <inttypes.h>
#include <stdlib.h>

#define AT_CONCURRENCY (UINT64_C(1) << 32) /* added to a load, which puts it behind all others */

void hub_rank(struct member *member) {
    struct pqueue *takers = &member->hub->takers;
    pqueue_remove(takers, &member->load);
    bool is_at_concurrency = member->concurrency && member->calls >= member->concurrency;
    /* Among equals the heap takes the one that was added first, so idle members take turns. */
    if (member->is_taking)
        pqueue_insert(takers, &member->load, member->work + (is_at_concurrency ? AT_CONCURRENCY : 0));
}

static struct message *pop(struct hub *hub) {
    struct message *message = mailbox_pop_for_port(&hub->actor.mailbox, hub->port);
    mailbox_refund(&hub->actor.mailbox, hub->actor.account, message_cost(message));
    return message;
}

/* With the owner's lock held. */
static bool has_room(struct actor *owner, size_t cost) {
    return (uint64_t)owner->mailbox.used + cost <= owner->broker->limits.mailbox_size &&
           list_is_empty(&owner->mailbox.blocked) &&
           (!account_is_quota(owner->account) || account_has_room(owner->account, cost));
}

static bool can_overdraw(struct actor *owner, size_t cost) {
    return !account_is_quota(owner->account) ||
           quota_can_overdraw(owner->account, cost, owner->broker->limits.message_size);
}

static void deliver_and_unlock(struct port *port, struct message *message) {
    message->port = port;
    message->to = port->id;
    arrival_pass_on(port->owner, message);
    actor_schedule_and_unlock(port->owner, ALL_MAIL);
}

/* Gives the first message to the member, if it has room. One without work takes it, room or not. */
static bool assign(struct member *member, bool insists) {
    struct hub *hub = member->hub;
    struct actor *owner = member->port->owner;
    size_t cost = message_cost(hub->port->first);
    if (member->window && member->work && member->work_bytes + cost > member->window)
        return false;
    lock_acquire(&owner->lock);
    if (!insists && !has_room(owner, cost) && (member->work || !can_overdraw(owner, cost))) {
        list_move(&owner->stalled_members, &member->stalled_link);
        lock_release(&owner->lock);
        return false;
    }
    struct message *message = pop(hub);
    message->member = member;
    member->work++;
    member->work_bytes += cost;
    member->calls += message->is_call;
    deliver_and_unlock(member->port, message);
    hub_rank(member);
    return true;
}

void hub_empty_into(struct member *member) {
    while (member->hub->port->first)
        assign(member, true);
}

/* A copy is not its sender's to pay for, or a subscriber that does not read would stop the publisher. */
static void give_copy(struct member *member, const struct message *original) {
    struct actor *owner = member->port->owner;
    size_t cost = message_cost(original);
    lock_acquire(&owner->lock);
    struct message *copy =
        has_room(owner, cost) && account_has_room(owner->account, cost)
            ? message_new(message_value(original), message_name(original), original->name_size)
            : NULL;
    if (!copy) {
        size_t queued = owner->mailbox.used;
        lock_release(&owner->lock);
        if (!member->missed && identity_is_remote(owner->identity))
            log_rate_limited(&owner->broker->refusal_log,
                             "%s has %zu bytes queued and no room, so it misses messages of the topic \"%s\"",
                             actor_title(owner).text, queued, member->hub->name->text);
        else if (!member->missed)
            log_rate_limited(&owner->broker->refusal_log,
                             "%s of uid %" PRIu32
                             " has %zu bytes queued and no room, so it misses messages of the topic \"%s\"",
                             actor_title(owner).text, owner->identity.uid, queued, member->hub->name->text);
        if (!member->missed || is_traced(owner->broker))
            observe_miss(owner, original, !member->missed);
        counter_add(COUNTER_TOPIC_MISSES, 1);
        member->missed += member->missed < UINT32_MAX;
        return;
    }
    copy->sender = original->sender;
    copy->mail.mark = original->mail.mark;
    copy->missed = member->missed;
    member->missed = 0;
    deliver_and_unlock(member->port, copy);
}

/* False if the first message has to stay. */
static bool pass_on(struct hub *hub) {
    struct message *message = hub->port->first;
    if (hub->kind == NAME_TOPIC) {
        list_each (link, &hub->members) {
            struct member *member = container_of(link, struct member, hub_link);
            if (member->is_taking &&
                !(message->is_relayed && identity_is_remote(member->port->owner->identity)))
                give_copy(member, message);
        }
        message_free(pop(hub));
        return true;
    }
    if (message->call && call_has_expired(message->call)) {
        request_release(message->call);
        message_free(pop(hub));
        return true;
    }
    struct pqueue_node *least = hub->takers.first;
    return least && !(message->is_call && least->key >= AT_CONCURRENCY) &&
           assign(container_of(least, struct member, load), false);
}

void hub_dispatch_and_unlock(struct hub *hub) {
    struct list settled;
    list_init(&settled);
    do
        admission_fill_room(&hub->actor, &settled);
    while (hub->port->first && pass_on(hub));
    if (hub->summons && hub->port->first) {
        hub->summons = false;
        relaxed_store(&hub->provider->is_wanted, true); /* published by the poke's lock */
        actor_wake(hub->provider->supervisor);
    }
    lock_release(&hub->actor.lock);
    admission_report(&settled);
}

/* For one that has left, and whose last work has ended. */
static void free_member(struct member *member) {
    account_refund(member->payer, sizeof *member + hub_cost(member->hub));
    account_release(member->payer);
    port_release(member->hub->port);
    free(member);
}

void hub_finish_work(struct member *member, struct work_done done) {
    struct hub *hub = member->hub;
    lock_acquire(&hub->actor.lock);
    member->work -= done.messages;
    member->work_bytes -= done.cost;
    member->calls -= done.calls;
    hub_rank(member);
    bool is_spent = !member->port && !member->work;
    if (hub->port->first || hub->port->waiting || hub->actor.mailbox.fail_fast) {
        /* The member may go as soon as the lock does, and its hold on the hub with it. */
        struct port *port = port_retain(hub->port);
        hub_dispatch_and_unlock(hub);
        port_release(port);
    } else {
        lock_release(&hub->actor.lock);
    }
    if (is_spent)
        free_member(member);
}

/* While the mailbox stays nearly full, each piece of finished work has the hub try again. But the last is
 * refunded only after that, and what work is left may be a call that is held for hours. */
void hub_offer_room(struct actor *owner) {
    if (owner->mailbox.queued && owner->mailbox.used > owner->broker->limits.mailbox_size / 2)
        return;
    struct list stalled; /* apart from those that stall again */
    list_init(&stalled);
    list_each (link, &owner->stalled_members)
        list_move(&stalled, link);
    for (struct list *link; (link = list_pop(&stalled));) {
        struct hub *hub = container_of(link, struct member, stalled_link)->hub;
        struct port *port = port_retain(hub->port);
        lock_release(&owner->lock);
        lock_acquire(&hub->actor.lock);
        hub_dispatch_and_unlock(hub);
        port_release(port);
        lock_acquire(&owner->lock);
    }
}

int hub_refuse(struct hub *hub, struct fault *fault) {
    lock_scope(&hub->actor.lock);
    if (hub->is_route)
        return hub->refusal ? fault_set(fault, hub->fate, "%s", hub->refusal)
                            : port_not_open(hub->port->id, fault);
    if (hub->refusal)
        return fault_set(fault, ISO_E_NOT_FOUND, "%s", hub->refusal);
    return fault_set(fault, ISO_E_CLOSED, "all who hold the name \"%s\" are stopping", hub->name->text);
}

/* Newest first, each to the front, under one hold of the lock: so they keep their order. */
static void take_back_all(struct hub *hub, struct list *backlog) {
    lock_acquire(&hub->actor.lock);
    for (struct list *link = backlog->previous, *earlier; link != backlog; link = earlier) {
        earlier = link->previous;
        struct message *message = container_of(link, struct message, mail.link);
        struct member *member = message->member;
        if (!member || member->hub != hub)
            continue;
        list_remove(link);
        message->member = NULL;
        member->calls -= message->is_call;
        if (!--member->work && !member->port)
            free_member(member); /* not the hub with it: a provided one is open */
        else
            hub_rank(member);
        mailbox_push_first(&hub->actor.mailbox, hub->actor.account, message, hub->port);
    }
    hub_dispatch_and_unlock(hub);
}

void hub_take_back(struct list *backlog) {
    for (struct list *kept = backlog; kept->next != backlog;) {
        struct member *member = container_of(kept->next, struct message, mail.link)->member;
        if (member && member->hub->provider)
            take_back_all(member->hub, backlog);
        else
            kept = kept->next;
    }
}
