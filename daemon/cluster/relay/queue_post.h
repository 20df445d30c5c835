/* A process's post to a queue on another node is accepted only once that node has stored it, as it would be
 * by a queue here.
 *
 * The route defers such a post, and forwards a copy. The copy is a call of the route's own, so whatever
 * becomes of it ends that call, and with it the deferred send. On the wire it is an ordinary post, which the
 * other node confirms when its queue has accepted it. */
#pragma once

#include "daemon/cluster/relay/route.h"
#include "daemon/delivery/blocked_send.h"
#include "daemon/delivery/dead_letter.h"
#include "daemon/delivery/request.h"

/* Whether the port is a queue's, here or on another node. */
bool port_leads_to_queue(const struct port *port);

/* These are the route's operations `defer` and `take_result`. */
bool queue_post_defer(struct blocked_send *blocked);
void queue_post_take_result(struct request *call, int error, struct message *value, char *text);

/* With the route's lock held: defers the posts that have waited to learn what the name is. Those that fail
 * go to `ended`. */
void queue_post_defer_waiting(struct route *route, struct list *ended);

static inline bool is_queue_post(const struct request *call) {
    return call && call->owner->ops->take_result == queue_post_take_result;
}

/* Ends and frees a copy that still has its call. `loss` is NULL if the node has accepted it. */
void queue_post_end(struct message *copy, const struct loss *loss);
