#include "daemon/cluster/relay/queue_post.h"

#include "daemon/delivery/call.h"
#include "daemon/dispatch/pool.h"
#include "daemon/queue/intake.h"

#include <stdlib.h>

bool port_leads_to_queue(const struct port *port) {
    const struct route *route = route_of(port->owner);
    return route ? route->leads_to_queue : actor_as_queue(port->owner) != NULL;
}

bool queue_post_defer(struct blocked_send *blocked) {
    struct route *route = route_of(blocked->receiver);
    struct hub *hub = &route->hub;
    const struct message *post = blocked->message;
    struct request *call = request_new_for_proxy(&hub->actor, hub->name);
    struct message *copy = call ? message_copy(post, NULL) : NULL;
    if (!copy) {
        if (call)
            request_release(call);
        return false;
    }
    call->tag = (uintptr_t)blocked;
    copy->call = call;
    copy->is_call = true;
    copy->sender = post->sender;
    copy->port = hub->port;
    copy->to = hub->port->id;
    route->deferred_bytes += message_cost(post);
    account_charge(&hub->actor.broker->account, sizeof *call);
    mailbox_push(&hub->actor.mailbox, hub->actor.account, copy);
    while (hub->port->first && pool_dispatch_one(hub)) {
    }
    return true;
}

void queue_post_defer_waiting(struct route *route, struct list *ended) {
    list_for_each (blocked, &route->hub.actor.mailbox.wait_queue, struct blocked_send, mail.link)
        if (!blocked->is_call && can_wait_for_commit(blocked->sender))
            blocked_send_defer_waiting(blocked, ended);
}

void queue_post_take_result(struct request *call, int error, struct message *value, char *text) {
    struct route *route = route_of(call->owner);
    struct blocked_send *blocked = pointer_of(call->tag);
    struct fault fault;
    if (error)
        fault_format(&fault, error, "%s", text ? text : "the queue has closed");
    message_free(value);
    free(text);
    account_refund(&call->owner->broker->account, sizeof *call);
    DEFINE_LIST(ended);
    lock_acquire(&call->owner->lock);
    route->deferred_bytes -= message_cost(blocked->message);
    blocked_send_end_deferred(blocked, error ? &fault : NULL, &ended);
    lock_release(&call->owner->lock);
    blocked_sends_report(&ended);
}

void queue_post_end(struct message *copy, const struct loss *loss) {
    struct request *call = call_detach(copy);
    struct fault fault;
    if (loss) {
        fault_format(&fault, loss->code, "%s%s", loss->cause,
                     loss->was_delivered ? "; it may have stored the post" : "");
        request_end_with_fault(call, &fault);
    } else {
        request_end(call, 0, NULL, NULL);
    }
    request_release(call);
    message_free(copy);
}
