#include "daemon/dispatch/member.h"

#include "daemon/actor/broker.h"
#include "daemon/delivery/dead_letter.h"
#include "daemon/delivery/send.h"

#include <stdlib.h>

/* A hub's only turn is its last: retiring takes locks that whoever closes it holds. */
static void retire(struct task *task) {
    struct actor *actor = container_of(task, struct actor, task);
    account_refund(actor->account, sizeof(struct hub));
    actor_destroy(actor);
}

/* Without memory for the reason it must still refuse, or senders would wait for nobody. */
static void set_refusal(struct hub *hub, const char *reason) {
    static char unexplained[] = "the name takes no messages, and there was no memory to say why";
    if (hub->refusal != unexplained)
        free(hub->refusal);
    hub->refusal = reason ? strdup(reason) : NULL;
    if (reason && !hub->refusal)
        hub->refusal = unexplained;
}

static void free_hub(struct actor *actor) {
    struct hub *hub = hub_of(actor);
    name_release(hub->name);
    set_refusal(hub, NULL);
    free(hub);
}

static const struct actor_ops hub_type = {
    .noun = "name", .run = retire, .free = free_hub, .is_hub = true, .is_internal = true};

static void close_hub(struct hub *hub) {
    actor_close(&hub->actor, "closed");
    scheduler_submit(&hub->actor.broker->scheduler, &hub->actor.task, RUN_QUEUE_WOKEN);
}

int hub_open(struct broker *broker, struct name *name, enum name_kind kind, struct hub **out,
             struct fault *fault) {
    struct hub *hub = malloc(sizeof *hub);
    char *title = strdup(name->text);
    if (!hub || !title) {
        free(hub);
        free(title);
        return fault_no_memory(fault);
    }
    *hub = (struct hub){.name = name_retain(name), .kind = kind, .is_topic = kind == NAME_TOPIC};
    actor_init(&hub->actor, broker, &hub_type, broker->identity.uid, broker->identity.pid);
    hub->actor.name = title;
    list_init(&hub->members);
    account_charge(hub->actor.account, sizeof *hub);
    int error = port_open_standing(&hub->actor, 0, &hub->port, fault);
    if (error) {
        close_hub(hub);
        return error;
    }
    name_assign(broker, name, hub->port);
    *out = hub;
    return 0;
}

/* With the hub's lock held, after any change. */
static void settle_and_unlock(struct hub *hub) {
    hub->actor.stopping = hub->provider ? hub->refusal != NULL : !hub->takers.first;
    hub_dispatch_and_unlock(hub);
    if (!hub->provider && list_is_empty(&hub->members))
        close_hub(hub);
    else if (!hub->refusal)
        name_tell_waiters(hub->name);
}

void hub_set_provider(struct hub *hub, struct provider *provider, enum name_kind kind) {
    lock_acquire(&hub->actor.lock);
    hub->provider = provider;
    hub->kind = kind;
    hub->summons = false;
    set_refusal(hub, NULL);
    settle_and_unlock(hub);
}

static void turn_away(struct actor *hub, struct message *message, const struct hub_terms *terms) {
    if (message->call)
        request_end(message->call, terms->error, NULL, strdup(terms->cause));
    dead_letter(hub, message, terms->cause);
}

void hub_set_terms(struct hub *hub, const struct hub_terms *terms) {
    struct actor *actor = &hub->actor;
    struct list dropped, settled;
    list_init(&dropped);
    list_init(&settled);
    lock_acquire(&actor->lock);
    set_refusal(hub, terms->refusal);
    hub->summons = terms->summons;
    if (terms->error) {
        port_take_backlog(hub->port, &dropped);
        admission_refuse_port(hub->port, &settled);
    }
    settle_and_unlock(hub);
    list_each (link, &dropped)
        turn_away(actor, container_of(link, struct message, mail.link), terms);
    admission_report(&settled);
}

struct actor *hub_only_receiver(struct hub *hub) {
    bool has_one = !list_is_empty(&hub->members) && hub->members.next == hub->members.previous;
    return has_one ? container_of(hub->members.next, struct member, hub_link)->port->owner : NULL;
}

static void tell_other_nodes(const struct hub *hub, const struct actor *owner) {
    struct cluster_hooks *abroad = owner->broker->abroad;
    if (abroad && hub->is_topic && !identity_is_remote(owner->identity))
        abroad->note_topic(abroad, hub->name);
}

static void attach(struct member *member, struct port *port) {
    tell_other_nodes(member->hub, port->owner);
    list_append(&port->memberships, &member->port_link);
    member_index_add(member, port);
    port->owner->name_count++;
    port->owner->membership_count++;
    account_charge(port->owner->account, sizeof *member);
    quota_charge(port->owner->account, hub_cost(member->hub));
}

static void detach(struct member *member) {
    struct actor *owner = member->port->owner;
    tell_other_nodes(member->hub, owner);
    list_remove(&member->port_link);
    member_index_remove(member);
    owner->name_count--;
    owner->membership_count--;
    account_refund(owner->account, sizeof *member);
    quota_refund(owner->account, hub_cost(member->hub));
}

/* With the hub's lock held. */
static void unseat(struct member *member) {
    lock_scope(&member->port->owner->lock);
    list_remove(&member->stalled_link);
    member->port = NULL;
}

static void seat_and_unlock(struct member *member, struct port *port, uint32_t concurrency) {
    member->port = port;
    member->concurrency = concurrency;
    member->is_taking = !port->owner->stopping;
    hub_rank(member);
    settle_and_unlock(member->hub);
}

void member_init(struct member *member, struct hub *hub) {
    *member = (struct member){.hub = hub};
    list_init(&member->hub_link);
    list_init(&member->port_link);
    list_init(&member->stalled_link);
    list_init(&member->sibling_link);
    port_retain(hub->port);
}

bool member_unlink(struct member *member, struct account *payer) {
    list_remove(&member->hub_link);
    unseat(member);
    member->is_taking = false;
    hub_rank(member);
    if (!member->work)
        return true;
    member->payer = account_retain(payer);
    account_charge(payer, sizeof *member + hub_cost(member->hub));
    return false;
}

int member_join(struct hub *hub, struct port *port, uint32_t concurrency, struct fault *fault) {
    int error = account_check(port->owner->account, sizeof(struct member) + hub_cost(hub), fault);
    struct member *member = error ? NULL : malloc(sizeof *member);
    if (!member) {
        if (!hub->provider && list_is_empty(&hub->members))
            close_hub(hub);
        return error ? error : fault_no_memory(fault);
    }
    member_init(member, hub);
    attach(member, port);
    lock_acquire(&hub->actor.lock);
    list_append(&hub->members, &member->hub_link);
    seat_and_unlock(member, port, concurrency);
    return 0;
}

void member_redirect(struct member *member, struct port *port, uint32_t concurrency) {
    detach(member);
    attach(member, port);
    lock_acquire(&member->hub->actor.lock);
    unseat(member);
    seat_and_unlock(member, port, concurrency);
}

void member_leave(struct member *member) {
    struct hub *hub = member->hub;
    struct port *port = hub->port;
    struct account *account = member->port->owner->account;
    detach(member);
    lock_acquire(&hub->actor.lock);
    bool is_spent = member_unlink(member, account);
    settle_and_unlock(hub);
    if (is_spent) {
        port_release(port);
        free(member);
    }
}

static void withdraw(struct member *member) {
    struct hub *hub = member->hub;
    lock_acquire(&hub->actor.lock);
    member->is_taking = false;
    hub_rank(member);
    /* What the hub has accepted is the backlog of the last to go. */
    if (!hub->takers.first && !member->concurrency)
        hub_empty_into(member);
    settle_and_unlock(hub);
}

void member_withdraw_all(struct actor *owner) {
    list_each (port_link, &owner->ports)
        list_each (link, &container_of(port_link, struct port, owner_link)->memberships)
            withdraw(container_of(link, struct member, port_link));
}
