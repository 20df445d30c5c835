#include "daemon/cluster/relay/route.h"

#include "daemon/cluster/relay/outgoing.h"
#include "daemon/cluster/relay/queue_post.h"
#include "daemon/delivery/blocked_send.h"
#include "daemon/delivery/watch.h"
#include "daemon/dispatch/member.h"
#include "daemon/dispatch/pool.h"
#include "daemon/queue/intake.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>

enum { ROUTE_WINDOW = 2 << 20 }; /* the most bytes of one route that the node has not confirmed */
enum { MOST_NAMES_KEPT = 16 };   /* in the `found_as` of a route to a port */

/* A sender that can block waits for the window, and not for the mailbox. If the sender left messages queued
 * here, its replies and its later sends by other routes would overtake them. Deferred posts never
 * wait for the window, so they do not count, or they could keep the other senders out for ever. */
static struct capacity capacity(struct actor *actor) {
    const struct member *member = list_first(&hub_of(actor)->members, struct member, hub_link);
    if (!member)
        return (struct capacity){actor->mailbox.used, actor->broker->limits.mailbox_size};
    size_t used = actor->mailbox.used + member->bytes_in_flight;
    return (struct capacity){used - MIN(used, route_of(actor)->deferred_bytes), hub_of(actor)->window};
}

/* While the route asks the node whether the name exists, a post blocks, so that it can still be refused. A
 * call, or a post that cannot block, is admitted unless it would overtake its sender's blocked sends. */
static int admit_while_checking(const struct send_attempt *attempt, struct actor *actor, size_t cost) {
    bool needs_answer = attempt->can_block && !attempt->message->is_call;
    bool would_overtake =
        attempt->sender && attempt->sender->blocked_sends && !list_is_empty(&actor->mailbox.wait_queue);
    bool fits = check_room(actor, ADMISSION_OUT_OF_TURN, cost) == ROOM_OK;
    return fits && !needs_answer && !would_overtake ? 0 : ADMIT_LATER;
}

static int admit(const struct send_attempt *attempt, struct fault *fault) {
    struct actor *actor = attempt->message->port->owner;
    size_t cost = message_cost(attempt->message);
    if (actor_state(actor) == ACTOR_DEFERRING)
        return admit_while_checking(attempt, actor, cost);
    if (route_of(actor)->leads_to_queue && actor_state(actor) == ACTOR_OPEN && !attempt->message->is_call &&
        attempt->can_defer && can_wait_for_commit(attempt->sender))
        return ADMIT_DEFERRED;
    int answer = admit_to_mailbox(attempt, fault);
    return !answer && attempt->can_block && check_room(actor, ADMISSION_UNBLOCKED, cost) != ROOM_OK
               ? ADMIT_LATER
               : answer;
}

static int explain(const struct port *port, struct fault *fault) {
    if (actor_state(port->owner) != ACTOR_DEFERRING)
        return hub_explain_refusal(port, fault);
    return fault_set(fault, ISO_E_UNREACHABLE, "the node of \"%s\" did not answer in time",
                     port->owner->name);
}

static const struct hub_ops route_ops = {
    .actor = {HUB_ACTOR_OPS, .noun = "route", .admit = admit, .capacity = capacity,
              .explain_refusal = explain, .defer = queue_post_defer, .take_result = queue_post_take_result},
    .size = sizeof(struct route),
    .dispatch_one = pool_dispatch_one};

struct route *route_of(struct actor *actor) {
    return actor->ops == &route_ops.actor ? container_of(actor, struct route, hub.actor) : NULL;
}

static void set_refusal(struct route *route, const struct fault *fault) {
    struct hub *hub = &route->hub;
    assert(registry_is_held(hub->actor.broker));
    DEFINE_LIST(ended);
    lock_acquire(&hub->actor.lock);
    hub_set_refusal(hub, fault->code, fault->text);
    blocked_sends_refuse(hub->port, fault->code, fault->text, &ended);
    hub_update_and_unlock(hub);
    blocked_sends_report(&ended);
}

static void set_open(struct route *route, bool is_checking_name) {
    DEFINE_LIST(ended);
    lock_acquire(&route->hub.actor.lock);
    hub_set_refusal(&route->hub, 0, NULL);
    route->hub.is_deferring = is_checking_name;
    if (route->leads_to_queue && !is_checking_name)
        queue_post_defer_waiting(route, &ended);
    hub_update_and_unlock(&route->hub);
    blocked_sends_report(&ended);
}

static void set_leads_to_queue(struct route *route, bool is_queue) {
    lock_scope(&route->hub.actor.lock);
    route->leads_to_queue = is_queue;
}

static void close_route(struct route *route, const struct fault *fault, const char *reason) {
    struct hub *hub = &route->hub;
    struct peer_node *peer = route->peer;
    assert(lock_is_held(&peer->bridge->lock) && registry_is_held(hub->actor.broker));
    list_remove(&route->link);
    peer->route_count--;
    peer->port_route_count -= !route->name_size;
    route->is_open = false;
    /* The name is released first, so that a sender that is refused resolves it again. */
    if (route->name_size && relaxed_load(&hub->name->port))
        name_assign(hub->actor.broker, hub->name, NULL);
    set_refusal(route, fault);
    member_remove(member_find(hub, peer->port));
    peer->traffic.lost += port_backlog(hub->port);
    hub_close(hub, reason);
}

/* Opens a route for `name`, which must be pinned, or else for the port `id`. */
static int open_route(struct peer_node *peer, struct name *name, uint64_t id, struct route **out,
                      struct fault *fault) {
    struct broker *broker = peer->actor.broker;
    assert(lock_is_held(&peer->bridge->lock) && registry_is_held(broker));
    if (peer->route_count >= broker->limits.ports)
        return fault_set(
            fault, ISO_E_LIMIT,
            "node \"%s\" knows as many ports and names of node \"%s\" as the limit ports (%" PRIu64
            "); close some or raise it",
            peer->bridge->self.from.node, peer->remote.node, broker->limits.ports);
    char title[NAME_LIMIT + 1];
    snprintf(title, sizeof title, "%s%s", name ? name->text : "a port@", name ? "" : peer->remote.node);
    struct hub *hub;
    int error = hub_open(broker, &route_ops, name, title, id, &hub, fault);
    if (error)
        return error;
    struct route *route = container_of(hub, struct route, hub);
    route->peer = peer;
    route->name_size = name ? (uint8_t)strcspn(name->text, "@") : 0;
    hub->window = (size_t)MIN(ROUTE_WINDOW, broker->limits.mailbox_size / 4);
    if ((error = member_add(hub, peer->port, (struct member_options){0}, fault))) {
        hub_close(hub, "closed");
        return error;
    }
    route->is_open = true;
    list_append(name ? &peer->name_routes : &peer->port_routes, &route->link);
    peer->route_count++;
    peer->port_route_count += !name;
    *out = route;
    return 0;
}

static void close_with_port_error(struct route *route, const char *reason) {
    struct fault fault;
    port_not_open(route->hub.port->id, &fault);
    close_route(route, &fault, reason);
}

/* Names */

static int open_name_route(struct peer_node *peer, const struct remote_name *wanted, struct route **out,
                           struct fault *fault) {
    struct broker *broker = peer->actor.broker;
    registry_scope(broker);
    struct name *name;
    int error = name_pin(broker, wanted->text, wanted->size, &name, fault);
    if (error)
        return error;
    if (!(error = open_route(peer, name, 0, out, fault))) {
        set_open(*out, true);
        name_assign(broker, name, (*out)->hub.port);
    }
    name_unpin(broker, name);
    return error;
}

int route_for_name(struct bridge *bridge, const struct remote_name *wanted, struct name **name,
                   struct port **port, struct fault *fault) {
    if ((*name = name_acquire(&bridge->broker->names, wanted->text, wanted->size, port)))
        return 0;
    struct peer_node *peer;
    struct route *route = NULL;
    int error = peer_open_for_send(bridge, wanted->node, false, &peer, fault);
    if (error || (error = open_name_route(peer, wanted, &route, fault)))
        return error;
    *name = name_retain(route->hub.name);
    *port = port_retain(route->hub.port);
    route_check_name(route);
    actor_wake(&peer->actor);
    return 0;
}

void route_check_name(struct route *route) {
    if (!route->name_size || !route->is_open || route->is_checking_name || route->peer->state == PEER_DOWN)
        return;
    struct fault fault;
    int error = outgoing_check_name(route, &fault);
    registry_scope(route->peer->actor.broker);
    route->is_checking_name = !error;
    set_open(route, !error); /* without the check, a post to an absent name is accepted and then bounces */
}

void route_on_name_checked(struct route *route, uint64_t holder, bool is_queue, const struct fault *fault) {
    route->is_checking_name = false;
    route->holder = holder;
    if (holder)
        set_leads_to_queue(route, is_queue);
    if (!route->is_open || route->peer->state == PEER_DOWN)
        return;
    registry_scope(route->peer->actor.broker);
    if (!holder && fault->code == ISO_E_NOT_FOUND)
        close_route(route, fault, "closed");
    else
        set_open(route, false);
}

static bool refuse_if_empty(struct route *route) {
    struct hub *hub = &route->hub;
    struct fault fault;
    lock_acquire(&hub->actor.lock);
    bool is_empty =
        !member_find(hub, route->peer->port)->in_flight && !hub->port->first && !hub->port->wait_queue;
    if (is_empty)
        hub_set_refusal(hub, port_not_open(hub->port->id, &fault), fault.text);
    hub_update_and_unlock(hub);
    return is_empty;
}

/* The name is released before the route refuses messages, so that a refused sender opens a new route. */
static void close_if_empty(struct route *route) {
    struct broker *broker = route->hub.actor.broker;
    struct name *name = route->hub.name;
    registry_scope(broker);
    name->is_pinned = true;
    name_assign(broker, name, NULL);
    if (refuse_if_empty(route))
        close_with_port_error(route, "closed");
    else
        name_assign(broker, name, route->hub.port);
    name_unpin(broker, name);
}

void route_close_idle(struct peer_node *peer) {
    list_for_each (route, &peer->name_routes, struct route, link) {
        if (!route->is_checking_name && ++route->idle_heartbeats > HEARTBEATS_PER_TIMEOUT)
            close_if_empty(route);
    }
}

/* Ports */

static void send_watch(struct route *route) {
    peer_write(route->peer, &(struct wire_record){.kind = RECORD_WATCH, .port = route->hub.port->id});
}

int route_add_port(struct bridge *bridge, const char *node, uint64_t id, bool is_queue, struct fault *fault) {
    struct port *known = port_map_acquire(&bridge->broker->ports, id);
    if (known)
        port_release(known);
    if (known || strcmp(node, bridge->self.from.node) == 0)
        return 0;
    struct peer_node *peer;
    struct route *route = NULL;
    int error = peer_open(bridge, node, false, &peer, fault);
    if (error)
        return error;
    registry_scope(bridge->broker);
    if (port_map_find(&bridge->broker->ports, id) || (error = open_route(peer, NULL, id, &route, fault)))
        return error;
    set_leads_to_queue(route, is_queue);
    if (peer->state == PEER_DOWN) {
        peer_explain_unreachable(bridge, node, "is down", fault);
        set_refusal(route, fault);
    }
    send_watch(route);
    return 0;
}

static struct route *find_port_route(struct peer_node *peer, uint64_t id) {
    struct port *port = port_map_find(&peer->actor.broker->ports, id);
    struct route *route = port ? route_of(port->owner) : NULL;
    return route && route->peer == peer && !route->name_size ? route : NULL;
}

void route_on_found(struct peer_node *peer, uint64_t id, const char *name) {
    registry_scope(peer->actor.broker);
    struct route *route = find_port_route(peer, id);
    if (!route || route->hub.found_as.count == MOST_NAMES_KEPT)
        return;
    struct text_list *names = &route->hub.found_as;
    for (size_t index = 0; index < names->count; index++)
        if (strcmp(names->items[index], name) == 0)
            return;
    char **items = realloc(names->items, (names->count + 1) * sizeof *items);
    if (!items)
        return;
    names->items = items;
    if ((items[names->count] = strdup(name)))
        names->count++;
}

void route_on_port_closed(struct peer_node *peer, uint64_t id, const char *reason) {
    /* As with a local port, the names stop accepting posts before any watcher hears of the close. */
    list_for_each (route, &peer->name_routes, struct route, link)
        if (route->holder == id)
            route_check_name(route);
    registry_scope(peer->actor.broker);
    struct route *route = find_port_route(peer, id);
    if (route)
        close_with_port_error(route, reason);
}

void route_on_holder_ended(struct peer_node *peer, uint64_t id, const char *reason) {
    registry_scope(peer->actor.broker);
    struct route *route = find_port_route(peer, id);
    if (!route)
        return;
    send_watch(route); /* the node's watch has fired, and the route must still learn of a close */
    watch_notify_all(route->hub.port, reason);
}

/* Sessions */

void route_resume_all(struct peer_node *peer) {
    registry_scope(peer->actor.broker);
    list_for_each (route, &peer->port_routes, struct route, link) {
        send_watch(route);
        set_open(route, false);
    }
}

void route_refuse_all(struct peer_node *peer, const struct fault *fault) {
    registry_scope(peer->actor.broker);
    list_for_each (route, &peer->name_routes, struct route, link)
        set_refusal(route, fault);
    list_for_each (route, &peer->port_routes, struct route, link)
        set_refusal(route, fault);
}

void route_notify_unreachable(struct peer_node *peer, const struct fault *fault) {
    registry_scope(peer->actor.broker);
    list_for_each (route, &peer->name_routes, struct route, link)
        close_route(route, fault, error_name(ISO_E_UNREACHABLE));
    list_for_each (route, &peer->port_routes, struct route, link)
        watch_notify_all(route->hub.port, error_name(ISO_E_UNREACHABLE));
}

void route_close_all(struct peer_node *peer) {
    registry_scope(peer->actor.broker);
    list_for_each (route, &peer->port_routes, struct route, link)
        close_with_port_error(route, error_name(ISO_E_UNREACHABLE));
}
