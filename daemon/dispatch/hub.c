#include "daemon/dispatch/hub.h"

#include "daemon/delivery/blocked_send.h"
#include "daemon/delivery/lifecycle.h"
#include "daemon/delivery/lookup.h"

#include <stdio.h>
#include <stdlib.h>

const char *const name_kinds[NAME_KIND_COUNT] = {
    [NAME_SINGLE] = "single", [NAME_POOL] = "pool", [NAME_TOPIC] = "topic", [NAME_QUEUE] = "queue"};

const char *hub_kind_name(const struct hub *hub) {
    if (hub && hub->name && name_is_pattern(hub->name->text, hub->name->size))
        return "pattern";
    return name_kinds[hub ? hub->kind : NAME_SINGLE];
}

/* A hub's only turn comes after it has closed. Whoever closes it holds the registry, and so cannot destroy
 * it. */
void hub_run(struct task *task) {
    struct hub *hub = container_of(task, struct hub, actor.task);
    if (hub->idle_timer.on_expiry)
        timer_cancel(&hub->actor.broker->timers, &hub->idle_timer);
    account_refund(hub->actor.account, hub_ops(hub)->size);
    actor_destroy(&hub->actor);
}

/* Without memory for the text, the hub must still refuse, or senders would wait for nobody. */
void hub_set_refusal(struct hub *hub, int code, const char *text) {
    static char unexplained[] = "the name takes no messages, and there was no memory to say why";
    if (hub->refusal_text != unexplained)
        free(hub->refusal_text);
    hub->refusal_code = code;
    hub->refusal_text = code ? strdup(text) : NULL;
    if (code && !hub->refusal_text)
        hub->refusal_text = unexplained;
}

void hub_free(struct actor *actor) {
    struct hub *hub = hub_of(actor);
    assert(!hub->members_by_port.count && !hub->members_by_owner.count && !hub->by_load.first);
    if (hub->name)
        name_release(hub->name);
    if (hub->successor)
        actor_release(&hub->successor->actor);
    hub_set_refusal(hub, 0, NULL);
    text_list_deinit(&hub->found_as);
    free(hub);
}

struct actor_title hub_describe(const struct actor *actor) {
    struct actor_title title;
    snprintf(title.text, sizeof title.text, hub_of(actor)->name ? "the name \"%.100s\"" : "%.100s",
             actor->name);
    return title;
}

int hub_explain_refusal(const struct port *port, struct fault *fault) {
    const struct hub *hub = hub_of(port->owner);
    if (hub->refusal_code)
        return fault_set(fault, hub->refusal_code, "%s", hub->refusal_text);
    if (actor_is_closed(&hub->actor))
        return port_not_open(port->id, fault);
    return fault_set(fault, ISO_E_CLOSED, "all who hold the name \"%s\" are stopping", hub->actor.name);
}

struct actor *hub_only_receiver(struct actor *actor) {
    const struct list *members = &hub_of(actor)->members;
    struct member *first = list_first(members, struct member, hub_link);
    return first && members->next == members->previous ? first->port->owner : NULL;
}

bool hub_is_abandoned(struct actor *actor) {
    const struct hub *hub = hub_of(actor);
    return hub->provider && hub->refusal_code && list_is_empty(&hub->members);
}

struct hub *name_hub(const struct name *name) {
    struct port *port = relaxed_load(&name->port);
    return port ? local_hub_of(port->owner) : NULL;
}

int hub_open(struct broker *broker, const struct hub_ops *ops, struct name *name, const char *title,
             uint64_t port_id, struct hub **out, struct fault *fault) {
    struct hub *hub = calloc(1, ops->size);
    char *title_copy = strdup(title);
    struct account *account = hub && title_copy ? holder_new(&broker->account) : NULL;
    if (!account) {
        free(hub);
        free(title_copy);
        return fault_no_memory(fault);
    }
    actor_init(&hub->actor, broker, &ops->actor, broker->identity.uid, broker->identity.pid);
    hub->actor.name = title_copy;
    hub->name = name ? name_retain(name) : NULL;
    hub->actor.account = account;
    holder_set_title(account, "the queue of ", hub_describe(&hub->actor).text);
    list_init(&hub->members);
    list_init(&hub->returned);
    account_charge(hub->actor.account, ops->size);
    if (ops->on_open)
        ops->on_open(hub);
    int error = port_open_internal(&hub->actor, port_id, false, &hub->port, fault);
    if (error) {
        hub_close(hub, "closed");
        return error;
    }
    if (name)
        hub->port->proxy_name = name;
    *out = hub;
    return 0;
}

void hub_close(struct hub *hub, const char *reason) {
    assert(list_is_empty(&hub->members));
    if (hub->refusal_code)
        actor_close(&hub->actor, reason, hub->refusal_code, hub->refusal_text);
    else
        actor_close(&hub->actor, reason, ISO_E_CLOSED, "the last holder of the name went");
    scheduler_submit(&hub->actor.broker->scheduler, &hub->actor.task, RUN_QUEUE_WOKEN);
}

static bool is_in_use(const struct hub *hub) {
    return hub->provider || hub_is_queue(hub) || !list_is_empty(&hub->members);
}

void hub_close_if_unused(struct hub *hub) {
    if (!is_in_use(hub))
        hub_close(hub, "closed");
}

struct message *hub_pop(struct hub *hub) {
    struct message *message = mailbox_pop_for_port(&hub->actor.mailbox, hub->port);
    mailbox_refund_message(&hub->actor.mailbox, hub->actor.account, message);
    return message;
}

void hub_dispatch_and_unlock(struct actor *actor) {
    struct hub *hub = hub_of(actor);
    assert(lock_is_held(&actor->lock));
    DEFINE_LIST(ended);
    do
        if (blocked_sends_need_retry(actor))
            blocked_sends_retry(actor, &ended);
    while (hub->port->first && hub_ops(hub)->dispatch_one(hub));
    lock_release(&actor->lock);
    if (!list_is_empty(&ended))
        blocked_sends_report(&ended);
}

/* The members of a pool may differ while they are upgraded one by one, and the newest then speaks for all. */
static void update_interface(struct hub *hub) {
    bool is_pool = hub_ops(hub)->members_hold_name && !hub_is_queue(hub) && !hub_ops(hub)->is_topic;
    struct port *newest = is_pool && !list_is_empty(&hub->members)
                              ? container_of(hub->members.previous, struct member, hub_link)->port
                              : NULL;
    port_set_interface(hub->port, newest ? relaxed_load(&newest->interface) : NULL);
    hub->port->has_unknown_interface = is_pool ? !newest : !hub_ops(hub)->members_hold_name;
}

/* A provided name and a queue keep messages for their next member. Any other hub needs a member that is not
 * stopping. */
void hub_update_and_unlock(struct hub *hub) {
    assert(registry_is_held(hub->actor.broker));
    update_interface(hub);
    bool accepts = !hub->refusal_code && (hub->provider || hub_is_queue(hub) || hub->by_load.first);
    actor_set_state(&hub->actor, !accepts            ? ACTOR_REFUSING
                                 : hub->is_deferring ? ACTOR_DEFERRING
                                                     : ACTOR_OPEN);
    notify_and_unlock(&hub->actor);
    if (hub->name && relaxed_load(&hub->name->port) && !hub->refusal_code && is_in_use(hub))
        name_end_lookups(hub->name);
}
