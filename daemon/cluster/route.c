#include "daemon/cluster/route.h"

#include "daemon/cluster/outgoing.h"
#include "daemon/delivery/address.h"
#include "daemon/delivery/blocked_send.h"
#include "daemon/delivery/watch.h"
#include "daemon/dispatch/member.h"
#include "daemon/dispatch/pool.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>

enum { ROUTE_WINDOW = 2 << 20 };

/* A sender that can block waits for the window, and not for the mailbox. If it left messages queued here, its
 * replies and its later sends by other routes would overtake them. */
static struct capacity capacity(struct actor *actor) {
    const struct member *member = list_first(&hub_of(actor)->members, struct member, hub_link);
    if (!member)
        return (struct capacity){actor->mailbox.used, actor->broker->limits.mailbox_size};
    return (struct capacity){actor->mailbox.used + member->bytes_in_flight, hub_of(actor)->window};
}

/* While the route asks the node whether it has the name, a post blocks, so that it can still be refused. A
 * post that cannot block goes ahead, and so does a call, unless that would overtake its sender's blocked
 * sends. */
static int admit_while_asking(const struct send_attempt *attempt, struct actor *actor, size_t cost) {
    bool needs_answer = attempt->can_block && !attempt->message->is_call;
    bool would_overtake =
        attempt->sender && attempt->sender->blocked_sends && !list_is_empty(&actor->mailbox.blocked);
    bool fits = check_room(actor, ADMISSION_OUT_OF_TURN, cost) == ROOM_OK;
    return fits && !needs_answer && !would_overtake ? 0 : ADMIT_LATER;
}

static int admit(const struct send_attempt *attempt, struct fault *fault) {
    struct actor *actor = attempt->message->port->owner;
    size_t cost = message_cost(attempt->message);
    if (actor_state(actor) == ACTOR_DEFERRING)
        return admit_while_asking(attempt, actor, cost);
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

static const struct hub_ops route_ops = {.actor = {HUB_ACTOR_OPS, .noun = "route", .admit = admit,
                                                   .capacity = capacity, .explain_refusal = explain},
                                         .size = sizeof(struct route),
                                         .dispatch_one = pool_dispatch_one};

struct route *route_of(struct actor *actor) {
    return actor->ops == &route_ops.actor ? container_of(actor, struct route, hub.actor) : NULL;
}

static struct route *route_at(struct list *link) {
    return container_of(link, struct route, link);
}

/* The rest of this part needs the registry. */

static void set_refusal(struct route *route, const struct fault *fault) {
    struct hub *hub = &route->hub;
    DEFINE_LIST(ended);
    lock_acquire(&hub->actor.lock);
    hub_set_refusal(hub, fault->code, fault->text);
    blocked_sends_refuse(hub->port, fault->code, fault->text, &ended);
    hub_update_and_unlock(hub);
    blocked_sends_report(&ended);
}

static void set_open(struct route *route, bool is_asking) {
    lock_acquire(&route->hub.actor.lock);
    hub_set_refusal(&route->hub, 0, NULL);
    route->hub.is_deferring = is_asking;
    hub_update_and_unlock(&route->hub);
}

static void close_route(struct route *route, const struct fault *fault, const char *reason) {
    struct hub *hub = &route->hub;
    struct peer *peer = route->peer;
    list_remove(&route->link);
    peer->route_count--;
    peer->port_route_count -= !route->name_size;
    route->is_open = false;
    if (route->name_size && relaxed_load(&hub->name->port)) /* first, so that senders look again */
        name_assign(hub->actor.broker, hub->name, NULL);
    set_refusal(route, fault);
    member_remove(member_find(hub, peer->port));
    peer->traffic.lost += port_backlog(hub->port);
    hub_close(hub, reason);
}

/* For a pinned name, or else for the port `id`. */
static int open_route(struct peer *peer, struct name *name, uint64_t id, struct route **out,
                      struct fault *fault) {
    struct broker *broker = peer->actor.broker;
    if (peer->route_count >= broker->limits.ports)
        return fault_set(
            fault, ISO_E_LIMIT,
            "node \"%s\" knows as many ports and names of node \"%s\" as the limit ports (%" PRIu64
            "); close some or raise it",
            peer->bridge->self.from.node, peer->far.node, broker->limits.ports);
    char title[NAME_LIMIT + 1];
    snprintf(title, sizeof title, "%s%s", name ? name->text : "a port@", name ? "" : peer->far.node);
    struct hub *hub;
    int error = hub_open(broker, &route_ops, name, title, id, &hub, fault);
    if (error)
        return error;
    struct route *route = container_of(hub, struct route, hub);
    route->peer = peer;
    route->name_size = name ? (uint8_t)strcspn(name->text, "@") : 0;
    hub->window = (size_t)MIN(ROUTE_WINDOW, broker->limits.mailbox_size / 4);
    if ((error = member_add(hub, peer->port, 0, fault))) {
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

static void close_as_closed(struct route *route, const char *reason) {
    struct fault fault;
    port_not_open(route->hub.port->id, &fault);
    close_route(route, &fault, reason);
}

/* Names */

static int open_name_route(struct peer *peer, const struct remote_name *wanted, struct route **out,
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
    struct peer *peer;
    struct route *route = NULL;
    int error = peer_reach(bridge, wanted->node, false, &peer, fault);
    if (error || (error = open_name_route(peer, wanted, &route, fault)))
        return error;
    *name = name_retain(route->hub.name);
    *port = port_retain(route->hub.port);
    route_doubt(route);
    actor_wake(&peer->actor);
    return 0;
}

void route_doubt(struct route *route) {
    if (!route->name_size || !route->is_open || route->is_asking || route->peer->state == PEER_DOWN)
        return;
    struct fault fault;
    int error = outgoing_confirm(route, &fault);
    registry_scope(route->peer->actor.broker);
    route->is_asking = !error;
    set_open(route, !error); /* if it cannot ask, a post for an absent name bounces */
}

void route_confirm(struct route *route, uint64_t holder, const struct fault *fault) {
    route->is_asking = false;
    route->holder = holder;
    if (!route->is_open || route->peer->state == PEER_DOWN)
        return;
    registry_scope(route->peer->actor.broker);
    if (!holder && fault->code == ISO_E_NOT_FOUND)
        close_route(route, fault, "closed");
    else
        set_open(route, false);
}

static bool stop_if_empty(struct route *route) {
    struct hub *hub = &route->hub;
    struct fault fault;
    lock_acquire(&hub->actor.lock);
    bool is_empty =
        !member_find(hub, route->peer->port)->in_flight && !hub->port->first && !hub->port->blocked;
    if (is_empty)
        hub_set_refusal(hub, port_not_open(hub->port->id, &fault), fault.text);
    hub_update_and_unlock(hub);
    return is_empty;
}

/* The name goes before the route stops, so that a sender who is turned away makes a new one. */
static void close_if_empty(struct route *route) {
    struct broker *broker = route->hub.actor.broker;
    struct name *name = route->hub.name;
    registry_scope(broker);
    name->is_pinned = true;
    name_assign(broker, name, NULL);
    if (stop_if_empty(route))
        close_as_closed(route, "closed");
    else
        name_assign(broker, name, route->hub.port);
    name_unpin(broker, name);
}

void route_close_idle(struct peer *peer) {
    list_each (link, &peer->name_routes) {
        struct route *route = route_at(link);
        if (!route->is_asking && ++route->idle_beats > BEATS_OF_SILENCE)
            close_if_empty(route);
    }
}

/* Ports */

static void ask_to_watch(struct route *route) {
    peer_write(route->peer, &(struct record){.kind = RECORD_WATCH, .port = route->hub.port->id});
}

int route_add_port(struct bridge *bridge, const char *node, uint64_t id, struct fault *fault) {
    struct port *known = port_map_acquire(&bridge->broker->ports, id);
    if (known)
        port_release(known);
    if (known || strcmp(node, bridge->self.from.node) == 0)
        return 0;
    struct peer *peer;
    struct route *route = NULL;
    int error = peer_open(bridge, node, false, &peer, fault);
    if (error)
        return error;
    registry_scope(bridge->broker);
    if (port_map_find(&bridge->broker->ports, id) || (error = open_route(peer, NULL, id, &route, fault)))
        return error;
    if (peer->state == PEER_DOWN) {
        fault_format(fault, ISO_E_UNREACHABLE, "node \"%s\" is unreachable: it is down", node);
        set_refusal(route, fault);
    }
    ask_to_watch(route);
    return 0;
}

static void close_port_route(struct peer *peer, uint64_t id, const char *reason) {
    registry_scope(peer->actor.broker);
    struct port *port = port_map_find(&peer->actor.broker->ports, id);
    struct route *route = port ? route_of(port->owner) : NULL;
    if (route && route->peer == peer && !route->name_size)
        close_as_closed(route, reason);
}

void route_note_gone(struct peer *peer, uint64_t id, const char *reason) {
    /* As at home, the name goes before anyone is told. */
    list_each (link, &peer->name_routes)
        if (route_at(link)->holder == id)
            route_doubt(route_at(link));
    close_port_route(peer, id, reason);
}

/* Sessions */

void route_resume_all(struct peer *peer) {
    registry_scope(peer->actor.broker);
    list_each (link, &peer->port_routes) {
        ask_to_watch(route_at(link));
        set_open(route_at(link), false);
    }
}

void route_refuse_all(struct peer *peer, const struct fault *fault) {
    registry_scope(peer->actor.broker);
    list_each (link, &peer->name_routes)
        set_refusal(route_at(link), fault);
    list_each (link, &peer->port_routes)
        set_refusal(route_at(link), fault);
}

void route_announce_loss(struct peer *peer, const struct fault *fault) {
    registry_scope(peer->actor.broker);
    list_each (link, &peer->name_routes)
        close_route(route_at(link), fault, error_name(ISO_E_UNREACHABLE));
    list_each (link, &peer->port_routes)
        watch_notify_all(route_at(link)->hub.port, error_name(ISO_E_UNREACHABLE));
}

void route_close_all(struct peer *peer) {
    registry_scope(peer->actor.broker);
    list_each (link, &peer->port_routes)
        close_as_closed(route_at(link), error_name(ISO_E_UNREACHABLE));
}
