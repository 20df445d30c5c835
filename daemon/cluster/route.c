#include "daemon/cluster/route.h"

#include "daemon/cluster/outgoing.h"
#include "daemon/delivery/blocked_send.h"
#include "daemon/delivery/watch.h"
#include "daemon/dispatch/member.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>

enum { ROUTE_WINDOW = 2 << 20, ROUTE_COST = sizeof(struct route) + sizeof(struct member) };

/* A port's route stands for this, so that its messages are addressed to no name. */
static struct name *no_name(void) {
    static union {
        struct name name;
        char with_its_text[sizeof(struct name) + 1];
    } empty = {.name.references = 1};
    return &empty.name;
}

/* As with any hub, its only turn is its last. */
static void retire(struct task *task) {
    struct actor *actor = container_of(task, struct actor, task);
    account_refund(actor->account, ROUTE_COST);
    actor_destroy(actor);
}

static void free_route(struct actor *actor) {
    struct route *route = route_of(actor);
    name_release(route->hub.name);
    free(route->hub.refusal);
    free(route);
}

static const struct actor_ops route_type = {
    .noun = "route", .run = retire, .free = free_route, .is_hub = true, .is_internal = true};

struct route *route_of(struct actor *actor) {
    return actor->ops == &route_type ? container_of(actor, struct route, hub.actor) : NULL;
}

static struct route *route_at(struct list *link) {
    return container_of(link, struct route, link);
}

static struct lock *registry_of(struct peer *peer) {
    return &peer->actor.broker->registry;
}

/* The rest of this part needs the registry. */

static void set_refusal(struct route *route, const struct fault *fault) {
    struct hub *hub = &route->hub;
    struct list settled;
    list_init(&settled);
    char *refusal = strdup(fault->text);
    lock_acquire(&hub->actor.lock);
    free(hub->refusal);
    hub->refusal = refusal;
    hub->fate = fault->code;
    hub->is_unconfirmed = false;
    hub->actor.stopping = true;
    admission_refuse_port(hub->port, &settled);
    lock_release(&hub->actor.lock);
    admission_report(&settled);
}

static void set_open(struct route *route, bool is_unconfirmed) {
    lock_acquire(&route->hub.actor.lock);
    route->hub.is_unconfirmed = route->hub.actor.stopping = is_unconfirmed;
    hub_dispatch_and_unlock(&route->hub);
}

static void close_hub(struct hub *hub, const char *reason) {
    actor_close(&hub->actor, reason);
    scheduler_submit(&hub->actor.broker->scheduler, &hub->actor.task, RUN_QUEUE_WOKEN);
}

static void close_route(struct route *route, const struct fault *fault, const char *reason) {
    struct hub *hub = &route->hub;
    struct peer *peer = route->peer;
    struct member *member = route->member;
    list_remove(&route->link);
    peer->route_count--;
    peer->port_route_count -= !route->name_size;
    route->member = NULL;
    if (route->name_size && relaxed_load(&hub->name->port)) /* first, so that senders look again */
        name_assign(hub->actor.broker, hub->name, NULL);
    set_refusal(route, fault);

    lock_acquire(&hub->actor.lock);
    bool is_spent = member_unlink(member, hub->actor.account);
    peer->traffic.lost += hub->port->queued;
    lock_release(&hub->actor.lock);
    if (is_spent) {
        port_release(hub->port);
        free(member);
    }
    close_hub(hub, reason);
}

static void seat(struct route *route, struct member *member) {
    struct hub *hub = &route->hub;
    struct peer *peer = route->peer;
    member_init(member, hub);
    member->port = peer->port;
    member->window = (size_t)MIN(ROUTE_WINDOW, hub->actor.broker->limits.mailbox_size / 4);
    member->is_taking = true;
    route->member = member;
    list_append(route->name_size ? &peer->name_routes : &peer->port_routes, &route->link);
    peer->route_count++;
    peer->port_route_count += !route->name_size;
    lock_acquire(&hub->actor.lock);
    list_append(&hub->members, &member->hub_link);
    hub_rank(member);
    hub_dispatch_and_unlock(hub);
}

/* For a name that is open, or else for the port `id`. */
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
    struct route *route = malloc(sizeof *route);
    struct member *member = malloc(sizeof *member);
    char *copy = strdup(title);
    if (!route || !member || !copy) {
        free(route);
        free(member);
        free(copy);
        return fault_no_memory(fault);
    }
    *route = (struct route){.hub = {.name = name_retain(name ? name : no_name()), .is_route = true},
                            .peer = peer,
                            .name_size = name ? (uint8_t)strcspn(name->text, "@") : 0};
    struct hub *hub = &route->hub;
    actor_init(&hub->actor, broker, &route_type, broker->identity.uid, broker->identity.pid);
    hub->actor.name = copy;
    list_init(&hub->members);
    account_charge(hub->actor.account, ROUTE_COST);
    int error = port_open_standing(&hub->actor, id, &hub->port, fault);
    if (error) {
        free(member);
        close_hub(hub, "closed");
        return error;
    }
    seat(route, member);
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
    lock_scope(&broker->registry);
    struct name *name;
    int error = name_open(broker, wanted->text, wanted->size, &name, fault);
    if (error)
        return error;
    if (!(error = open_route(peer, name, 0, out, fault))) {
        set_open(*out, true);
        name_assign(broker, name, (*out)->hub.port);
    }
    name_close(broker, name);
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
    if (!route->name_size || !route->member || route->is_asking || route->peer->state == PEER_DOWN)
        return;
    struct fault fault;
    int error = outgoing_confirm(route, &fault);
    lock_scope(registry_of(route->peer));
    route->is_asking = !error;
    set_open(route, !error); /* if it cannot ask, a post for an absent name bounces */
}

void route_confirm(struct route *route, uint64_t holder, const struct fault *fault) {
    route->is_asking = false;
    route->holder = holder;
    if (!route->member || route->peer->state == PEER_DOWN)
        return;
    lock_scope(registry_of(route->peer));
    if (!holder && fault->code == ISO_E_NOT_FOUND)
        close_route(route, fault, "closed");
    else
        set_open(route, false);
}

static bool stop_if_empty(struct route *route) {
    struct hub *hub = &route->hub;
    lock_scope(&hub->actor.lock);
    hub->actor.stopping = !route->member->work && !hub->port->first && !hub->port->waiting;
    hub->fate = hub->actor.stopping ? ISO_E_CLOSED : hub->fate;
    return hub->actor.stopping;
}

/* The name goes before the route stops, so that a sender who is turned away makes a new one. */
static void close_if_empty(struct route *route) {
    struct broker *broker = route->hub.actor.broker;
    struct name *name = route->hub.name;
    lock_scope(&broker->registry);
    name->is_open = true;
    name_assign(broker, name, NULL);
    if (stop_if_empty(route))
        close_as_closed(route, "closed");
    else
        name_assign(broker, name, route->hub.port);
    name_close(broker, name);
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
    lock_scope(&bridge->broker->registry);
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
    lock_scope(registry_of(peer));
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
    lock_scope(registry_of(peer));
    list_each (link, &peer->port_routes) {
        ask_to_watch(route_at(link));
        set_open(route_at(link), false);
    }
}

void route_refuse_all(struct peer *peer, const struct fault *fault) {
    lock_scope(registry_of(peer));
    list_each (link, &peer->name_routes)
        set_refusal(route_at(link), fault);
    list_each (link, &peer->port_routes)
        set_refusal(route_at(link), fault);
}

void route_announce_loss(struct peer *peer, const struct fault *fault) {
    lock_scope(registry_of(peer));
    list_each (link, &peer->name_routes)
        close_route(route_at(link), fault, error_name(ISO_E_UNREACHABLE));
    list_each (link, &peer->port_routes)
        watch_tell_watchers(route_at(link)->hub.port, error_name(ISO_E_UNREACHABLE));
}

void route_close_all(struct peer *peer) {
    lock_scope(registry_of(peer));
    list_each (link, &peer->port_routes)
        close_as_closed(route_at(link), error_name(ISO_E_UNREACHABLE));
}
