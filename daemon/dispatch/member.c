#include "daemon/dispatch/member.h"

#include "daemon/actor/deferred.h"
#include "daemon/delivery/blocked_send.h"
#include "daemon/delivery/watch.h"
#include "proto/glob_match.h"

#include <stdlib.h>

/* Finding members. Only an owner's oldest member is in `members_by_owner`, or all of them would share one
 * chain. */

struct member *member_find(struct hub *hub, struct port *port) {
    table_for_each_match (member, &hub->members_by_port, port->entry.hash, struct member, by_port)
        if (member->port == port)
            return member;
    return NULL;
}

struct member *member_find_owned(struct hub *hub, const struct actor *owner) {
    return table_get(&hub->members_by_owner, hash_id(owner->identity.id), struct member, by_owner);
}

bool member_subscribes_to(const struct member *member, const char *name, size_t size) {
    return member->hub->kind == NAME_TOPIC &&
           glob_match(member->hub->name->text, name, size, GLOB_STAR_MATCHES_ALL);
}

/* Ties the member to a port in all that the registry guards. */
static void attach(struct member *member, struct port *port) {
    struct hub *hub = member->hub;
    struct actor *owner = port->owner;
    assert(registry_is_held(owner->broker));
    struct member *oldest = member_find_owned(hub, owner);
    table_add(&hub->members_by_port, &member->by_port, port->entry.hash);
    if (oldest)
        list_append(&oldest->sibling_link, &member->sibling_link);
    else
        table_add(&hub->members_by_owner, &member->by_owner, hash_id(owner->identity.id));
    account_charge(owner->account, hub_member_size(hub));
    quota_charge(owner->account, hub_cost(hub));
    if (hub_ops(hub)->members_hold_name) {
        list_append(&port->memberships, &member->membership.port_link);
        owner->name_count++;
        owner->membership_count++;
    }
    if (hub_ops(hub)->on_members_change)
        hub_ops(hub)->on_members_change(hub, owner);
}

static void detach(struct member *member) {
    struct hub *hub = member->hub;
    struct actor *owner = member->port->owner;
    assert(registry_is_held(owner->broker));
    table_remove(&hub->members_by_port, &member->by_port);
    if (member_find_owned(hub, owner) == member) {
        struct member *next = list_first(&member->sibling_link, struct member, sibling_link);
        table_remove(&hub->members_by_owner, &member->by_owner);
        if (next)
            table_add(&hub->members_by_owner, &next->by_owner, member->by_owner.hash);
    }
    list_remove(&member->sibling_link);
    account_refund(owner->account, hub_member_size(hub));
    quota_refund(owner->account, hub_cost(hub));
    if (hub_ops(hub)->members_hold_name) {
        list_remove(&member->membership.port_link);
        owner->name_count--;
        owner->membership_count--;
    }
    if (hub_ops(hub)->on_members_change)
        hub_ops(hub)->on_members_change(hub, owner);
}

/* Messages in flight */

/* Among equal loads the priority queue gives the member that was inserted first, so idle members
 * take turns. */
static void update_load(struct member *member) {
    struct pqueue *by_load = &member->hub->by_load;
    assert(lock_is_held(&member->hub->actor.lock));
    pqueue_remove(by_load, &member->load);
    bool is_at_concurrency = member->concurrency && member->in_flight >= member->concurrency;
    if (member->is_accepting)
        pqueue_insert(by_load, &member->load,
                      member->in_flight + (is_at_concurrency ? LOAD_AT_CONCURRENCY : 0));
}

void member_forward_and_unlock(struct member *member) {
    struct message *message = hub_pop(member->hub);
    message->membership = &member->membership;
    member->in_flight++;
    member->bytes_in_flight += message_cost(message);
    if (member->concurrency && member->last_forwarded != NEVER)
        member->last_forwarded = clock_coarse();
    enqueue_forwarded(member->port, message);
    notify_and_unlock(member->port->owner);
    update_load(member);
}

/* With the hub's lock held. Returns true if the member has left and this was its last work, so it must be
 * freed. */
static bool subtract_work(struct member *member, struct work_done done) {
    assert(done.messages <= member->in_flight);
    member->in_flight -= done.messages;
    member->bytes_in_flight -= done.bytes;
    update_load(member);
    return !member->port && !member->in_flight;
}

static void free_member(struct member *member) {
    if (member->payer) {
        account_refund(member->payer, hub_member_size(member->hub) + hub_cost(member->hub));
        account_release(member->payer);
    }
    port_release(member->membership.proxy_port);
    free(member);
}

/* With the hub's lock held. A pool that refuses new messages has no other member for those that it accepted.
 * So a member that is stopping works them off within its concurrency, as it does its own backlog. It gets the
 * next as it finishes the last, and so never finds its mailbox empty in between. */
static void give_backlog_to_stopping(struct member *member) {
    struct hub *hub = member->hub;
    struct broker *broker = hub->actor.broker;
    if (!member->port || hub->by_load.first || actor_state(&hub->actor) != ACTOR_REFUSING ||
        (broker_is_stopping(broker) && clock_now() >= relaxed_load(&broker->stop.hooks_are_due)))
        return;
    while (hub->port->first && member->in_flight < member->concurrency) {
        lock_acquire(&member->port->owner->lock);
        member_forward_and_unlock(member);
    }
}

static void on_finished(struct membership *membership, struct work_done done) {
    struct hub *hub = member_of(membership)->hub;
    lock_acquire(&hub->actor.lock);
    bool must_free = subtract_work(member_of(membership), done);
    if (hub->port->first || hub->port->wait_queue || hub->actor.mailbox.fail_fast) {
        if (!member_of(membership)->is_accepting)
            give_backlog_to_stopping(member_of(membership));
        blocked_sends_on_progress(&hub->actor);
        /* Once the lock is released, another thread may free the member, and with it the hub. */
        struct port *port = port_retain(hub->port);
        hub_dispatch_and_unlock(&hub->actor);
        port_release(port);
    } else {
        lock_release(&hub->actor.lock);
    }
    if (must_free)
        free_member(member_of(membership));
}

/* The messages go to the front of the hub's queue, newest first and under one hold of the lock, so that they
 * keep their order. */
static void requeue_returned(struct hub *hub) {
    lock_acquire(&hub->actor.lock);
    list_for_each_reverse (message, &hub->returned, struct message, mail.link) {
        struct member *member = member_of(message->membership);
        list_remove(&message->mail.link);
        message->membership = NULL;
        if (subtract_work(member, (struct work_done){1, message_cost(message)}))
            free_member(member); /* the hub stays, since it is open */
        mailbox_push_front(&hub->actor.mailbox, hub->actor.account, message, hub->port);
        if (hub_ops(hub)->on_return)
            hub_ops(hub)->on_return(hub, message);
        registry_spend(hub->actor.broker, 1);
    }
    hub_dispatch_and_unlock(&hub->actor);
}

static bool takes_back(const struct hub *hub) {
    return hub->successor ||
           (hub_ops(hub)->members_hold_name && !hub->is_abandoned && !actor_is_closed(&hub->actor));
}

/* A message stays in flight with its member until it is freed, which another thread may do as soon as the
 * successor has it. The hub could go with the last of them. */
static void pass_on_returned(struct hub *hub, struct list *refused) {
    DEFINE_LIST(messages);
    list_move_all(&messages, &hub->returned);
    struct hub *successor = hub_of(actor_retain(&hub->successor->actor));
    hub_ops(successor)->adopt(successor, &messages);
    actor_release(&successor->actor);
    list_move_all(refused, &messages);
}

/* One pass sorts the messages by hub, since a port can be a member of thousands. */
void members_take_back(struct list *backlog) {
    DEFINE_LIST(hubs);
    list_for_each (message, backlog, struct message, mail.link) {
        struct hub *hub = message->membership ? member_of(message->membership)->hub : NULL;
        if (!hub || !takes_back(hub))
            continue;
        if (list_is_empty(&hub->returned))
            list_append(&hubs, &hub->returned_link);
        list_move(&hub->returned, &message->mail.link);
    }
    for (struct list *link; (link = list_pop(&hubs));) {
        struct hub *hub = container_of(link, struct hub, returned_link);
        if (hub->successor)
            pass_on_returned(hub, backlog);
        else
            requeue_returned(hub);
    }
}

/* Joining and leaving */

/* With the hub's lock held: sets the port that the member's messages go to, which may be NULL. */
static void bind_port(struct member *member, struct port *port, uint32_t concurrency) {
    if (member->port) {
        lock_scope(&member->port->owner->lock);
        list_remove(&member->membership.stalled_link);
    }
    member->port = port;
    bool is_default = !concurrency || member->has_default_concurrency;
    member->concurrency = is_default && hub_is_queue(member->hub) ? 1 : concurrency;
    member->is_accepting = port && actor_state(port->owner) == ACTOR_OPEN;
    update_load(member);
}

/* The port of a provided name stays open without a holder, so no close tells its watchers. In a live reload
 * the successor has the name before the old holder leaves. */
static bool is_last_holder_of_provided_name(struct member *member) {
    const struct hub *hub = member->hub;
    return hub->provider && !hub_is_queue(hub) && hub->members.next == hub->members.previous;
}

static void on_port_close(struct membership *membership) {
    struct member *member = member_of(membership);
    if (is_last_holder_of_provided_name(member))
        watch_notify_along_with(member->hub->port, member->port);
    member_leave(member);
}

static bool on_room(struct membership *membership) {
    (void)membership;
    return false;
}

int member_add(struct hub *hub, struct port *port, struct member_options options, struct fault *fault) {
    static const struct membership_ops ops = {on_finished, on_port_close, members_take_back, on_room};
    int error = options.is_moving
                    ? 0
                    : account_check(port->owner->account, hub_member_size(hub) + hub_cost(hub), fault);
    if (error)
        return error;
    struct member *member = calloc(1, hub_member_size(hub));
    if (!member)
        return fault_no_memory(fault);
    *member = (struct member){.membership = {.ops = &ops, .proxy_port = port_retain(hub->port)},
                              .hub = hub,
                              .has_default_concurrency = options.has_default_concurrency};
    list_init(&member->membership.stalled_link);
    list_init(&member->sibling_link);
    attach(member, port);
    lock_acquire(&hub->actor.lock);
    list_append(&hub->members, &member->hub_link);
    bind_port(member, port, options.concurrency);
    error = hub_ops(hub)->on_join ? hub_ops(hub)->on_join(member, &options, fault) : 0;
    hub_update_and_unlock(hub);
    if (error)
        member_remove(member);
    return error;
}

void member_remove(struct member *member) {
    struct hub *hub = member->hub;
    struct account *account = member->port->owner->account;
    detach(member);
    lock_acquire(&hub->actor.lock);
    if (hub_ops(hub)->on_leave)
        hub_ops(hub)->on_leave(member);
    list_remove(&member->hub_link);
    bind_port(member, NULL, 0);
    bool must_free = !member->in_flight;
    if (!must_free) { /* its owner goes on paying for it, and for the hub that it keeps in memory */
        member->payer = account_retain(account);
        account_charge(account, hub_member_size(hub) + hub_cost(hub));
    }
    hub_update_and_unlock(hub);
    if (must_free)
        free_member(member);
}

void member_leave(struct member *member) {
    struct hub *hub = member->hub;
    bool was_last_holder = is_last_holder_of_provided_name(member);
    member_remove(member);
    if (was_last_holder)
        watch_notify_all(hub->port, "closed");
    hub_close_if_unused(hub);
}

void member_redirect(struct member *member, struct port *port, uint32_t concurrency) {
    detach(member);
    attach(member, port);
    lock_acquire(&member->hub->actor.lock);
    bind_port(member, port, concurrency);
    hub_update_and_unlock(member->hub);
}

static void stop(struct member *member) {
    struct hub *hub = member->hub;
    lock_acquire(&hub->actor.lock);
    if (hub_ops(hub)->on_leave)
        hub_ops(hub)->on_leave(member);
    member->is_accepting = false;
    update_load(member);
    /* The last member to stop gets all that the hub has accepted, whether or not it has room. */
    while (hub->kind != NAME_TOPIC && !hub->by_load.first && !member->concurrency && hub->port->first) {
        lock_acquire(&member->port->owner->lock);
        member_forward_and_unlock(member);
    }
    hub_update_and_unlock(hub);
    lock_scope(&hub->actor.lock);
    give_backlog_to_stopping(member);
}

void members_stop(struct actor *owner) {
    list_for_each (port, &owner->ports, struct port, owner_link)
        list_for_each (member, &port->memberships, struct member, membership.port_link)
            stop(member);
}
