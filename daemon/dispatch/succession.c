#include "daemon/dispatch/succession.h"

#include "daemon/delivery/blocked_send.h"
#include "daemon/delivery/lifecycle.h"
#include "daemon/dispatch/member.h"
#include "daemon/dispatch/pool.h"
#include "daemon/dispatch/provider.h"

/* A sender that resolved the name before it moved is refused from now on, and so resolves the name again. */
static void take_backlog(struct hub *hub, const char *cause, struct list *backlog) {
    DEFINE_LIST(ended);
    lock_acquire(&hub->actor.lock);
    hub_set_refusal(hub, ISO_E_CLOSED, cause);
    actor_set_state(&hub->actor, ACTOR_REFUSING);
    blocked_sends_accept_named(&hub->actor, &ended);
    port_take_backlog(hub->port, backlog);
    lock_release(&hub->actor.lock);
    blocked_sends_report(&ended);
}

/* If no member takes messages, they stay in the hub, and its closing ends them. */
static void give_to_members(struct hub *hub, struct list *messages) {
    lock_scope(&hub->actor.lock);
    for (struct list *link; (link = list_pop(messages));)
        mailbox_push(&hub->actor.mailbox, hub->actor.account, container_of(link, struct message, mail.link));
    while (hub->port->first && hub->by_load.first) {
        struct member *member = container_of(hub->by_load.first, struct member, load);
        lock_acquire(&member->port->owner->lock);
        member_forward_and_unlock(member);
    }
}

static void move_members(struct hub *hub, struct hub *successor) {
    list_for_each (member, &hub->members, struct member, hub_link) {
        struct port *port = member->port;
        struct member_options options = {.concurrency = member->concurrency,
                                         .has_default_concurrency = member->has_default_concurrency,
                                         .is_moving = true};
        struct fault fault;
        member_remove(member);
        if (member_add(successor, port, options, &fault))
            log_error("%s could not join \"%s\": %s", actor_title(port->owner).text, hub->name->text,
                      fault.text);
    }
}

void hub_hand_over(struct hub *hub, struct hub *successor, const char *cause) {
    assert(hub_can_hand_over(hub) && name_hub(hub->name) == successor);
    DEFINE_LIST(backlog);
    take_backlog(hub, cause, &backlog);
    hub_ops(successor)->adopt(successor, &backlog);
    give_to_members(hub, &backlog);
    hub->successor = hub_of(actor_retain(&successor->actor));
    hub_move_provider(hub, successor);
    move_members(hub, successor);
    hub_close(hub, "closed");
}

void hub_park_members(struct hub *hub, const char *cause) {
    struct broker *broker = hub->actor.broker;
    struct hub *pool;
    struct fault fault;
    if (list_is_empty(&hub->members))
        return;
    if (hub_open(broker, &pool_ops, hub->name, hub->name->text, 0, &pool, &fault)) {
        log_error("the workers of \"%s\" have lost that name: %s", hub->name->text, fault.text);
        return;
    }
    pool->kind = NAME_POOL;
    lock_acquire(&pool->actor.lock);
    hub_set_refusal(pool, ISO_E_NOT_FOUND, cause);
    hub_update_and_unlock(pool);
    name_assign(broker, hub->name, pool->port);
    move_members(hub, pool);
    hub_close_if_unused(pool);
}
