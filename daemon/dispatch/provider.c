#include "daemon/dispatch/provider.h"

#include "daemon/delivery/blocked_send.h"
#include "daemon/delivery/dead_letter.h"
#include "daemon/delivery/lifecycle.h"
#include "daemon/delivery/request.h"
#include "daemon/delivery/watch.h"

void hub_set_provider(struct hub *hub, struct provider *provider, enum name_kind kind) {
    lock_acquire(&hub->actor.lock);
    hub->provider = provider;
    hub->kind = hub_is_queue(hub) ? NAME_QUEUE : kind;
    hub->activates_provider = hub->is_abandoned = false;
    hub_set_refusal(hub, 0, NULL);
    hub_update_and_unlock(hub);
    hub_close_if_unused(hub);
}

void hub_set_absence_policy(struct hub *hub, const struct absence_policy *policy) {
    DEFINE_LIST(dropped);
    DEFINE_LIST(ended);
    lock_acquire(&hub->actor.lock);
    hub->activates_provider = policy->activates;
    if (hub_is_queue(hub)) {
        hub_update_and_unlock(hub);
        return;
    }
    hub_set_refusal(hub, policy->refusal ? ISO_E_NOT_FOUND : 0, policy->refusal);
    hub->is_abandoned = policy->error && policy->refusal;
    if (policy->error) {
        port_take_backlog(hub->port, &dropped);
        blocked_sends_refuse(hub->port, ISO_E_CLOSED, NULL, &ended);
    }
    hub_update_and_unlock(hub);
    list_for_each (message, &dropped, struct message, mail.link)
        if (message->call)
            request_end(message->call, policy->error, NULL, strdup(policy->cause));
    dead_letter_all(&hub->actor, &dropped, (struct loss){.code = ISO_E_CLOSED, .cause = policy->cause});
    blocked_sends_report(&ended);
    /* These watches were set while the isolate was starting, and it never came to hold the name. */
    if (policy->error && list_is_empty(&hub->members))
        watch_notify_all(hub->port, policy->error == ISO_E_FAILED ? "failed" : "stopped");
}

void hub_move_provider(struct hub *hub, struct hub *successor) {
    struct provider *provider = hub->provider;
    if (!provider)
        return;
    lock_acquire(&hub->actor.lock);
    bool activates = hub->activates_provider;
    hub->provider = NULL;
    hub->activates_provider = false;
    lock_release(&hub->actor.lock);
    provider->on_move(provider, hub, successor);
    if (!successor)
        return;
    hub_set_provider(successor, provider, hub->kind);
    hub_set_absence_policy(successor, &(struct absence_policy){.activates = activates});
}

void provider_activate(struct hub *hub) {
    hub->activates_provider = false;
    relaxed_store(&hub->provider->is_wanted, true); /* the lock that actor_wake takes publishes this */
    actor_wake(hub->provider->supervisor);
}
