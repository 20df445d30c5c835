#include "daemon/dispatch/name_transfer.h"

#include "daemon/delivery/blocked_send.h"
#include "daemon/delivery/dead_letter.h"
#include "daemon/delivery/lifecycle.h"
#include "daemon/delivery/receive.h"
#include "daemon/delivery/request.h"
#include "daemon/dispatch/member.h"
#include "proto/glob_match.h"

#include <stdlib.h>

struct name_claim {
    struct table_entry entry;
    struct name *name; /* retained */
    struct port *port; /* retained */
    uint32_t concurrency;
    const struct port
        *old_port; /* of the member whose place the port has taken, or NULL; only for comparing */
};

/* A claim on the name by the open port with this id, or by any open port if `port_id` is 0. */
static struct name_claim *find(struct name_transfer *transfer, const struct name *name, uint64_t port_id) {
    table_for_each_match (claim, &transfer->claims, name->entry.hash, struct name_claim, entry)
        if (claim->name == name && !relaxed_load(&claim->port->closed) &&
            (!port_id || claim->port->id == port_id))
            return claim;
    return NULL;
}

int name_transfer_claim(struct name_transfer *transfer, struct name *name, struct port *port,
                        uint32_t concurrency, struct fault *fault) {
    struct hub *hub = name_hub(name);
    if (find(transfer, name, hub && hub->kind != NAME_SINGLE ? port->id : 0))
        return name_already_held(name, port, fault);
    if (transfer->claims.count >= port->owner->broker->limits.ports)
        return fault_set(fault, ISO_E_LIMIT, "%s has asked for as many names as the limit ports",
                         actor_title(port->owner).text);
    struct name_claim *claim = malloc(sizeof *claim);
    if (!claim)
        return fault_no_memory(fault);
    *claim =
        (struct name_claim){.name = name_retain(name), .port = port_retain(port), .concurrency = concurrency};
    table_add(&transfer->claims, &claim->entry, name->entry.hash);
    return 0;
}

static void free_claim(struct table_entry *entry) {
    struct name_claim *claim = container_of(entry, struct name_claim, entry);
    name_release(claim->name);
    port_release(claim->port);
    free(claim);
}

bool name_transfer_drop_claims(struct name_transfer *transfer, struct name *name, uint64_t port_id) {
    size_t before = transfer->claims.count;
    for (struct name_claim *claim; (claim = find(transfer, name, port_id));) {
        table_remove(&transfer->claims, &claim->entry);
        free_claim(&claim->entry);
    }
    return transfer->claims.count < before;
}

void name_transfer_deinit(struct name_transfer *transfer) {
    table_clear(&transfer->claims, free_claim);
}

static bool subscribes_to(const struct member *member, const char *name, size_t size) {
    return member->hub->kind == NAME_TOPIC &&
           glob_match(member->hub->name->text, name, size, GLOB_STAR_MATCHES_ALL);
}

bool name_transfer_delays_topic(struct name_transfer *transfer, const struct name *name) {
    list_for_each (port, &transfer->from->ports, struct port, owner_link)
        list_for_each (member, &port->memberships, struct member, membership.port_link)
            if (subscribes_to(member, name->text, name->size))
                return true;
    return name_is_pattern(name->text, name->size);
}

const struct name *name_transfer_find_missing(struct name_transfer *transfer) {
    const struct name *other = NULL;
    bool provides = false;
    list_for_each (port, &transfer->from->ports, struct port, owner_link) {
        list_for_each (name, &port->names, struct name, port_link)
            other = find(transfer, name, 0) ? other : name;
        list_for_each (member, &port->memberships, struct member, membership.port_link) {
            const struct hub *hub = member->hub;
            provides |= hub->provider != NULL;
            if (hub->kind == NAME_TOPIC || find(transfer, hub->name, 0))
                continue;
            if (hub->provider)
                return hub->name;
            other = hub->name;
        }
    }
    return provides ? NULL : other;
}

static bool is_movable(const struct name_claim *claim) {
    return relaxed_load(&claim->name->port) && !relaxed_load(&claim->port->closed);
}

static void redirect_member(struct name_transfer *transfer, struct name_claim *claim) {
    struct hub *hub = is_movable(claim) ? name_hub(claim->name) : NULL;
    struct member *member = hub ? member_find_owned(hub, transfer->from) : NULL;
    if (!member)
        return;
    claim->old_port = member->port;
    member_redirect(member, claim->port, claim->concurrency);
}

/* This is for a claim that has taken the place of no member. */
static void move_name(struct name_transfer *transfer, const struct name_claim *claim) {
    if (claim->old_port || !is_movable(claim))
        return;
    struct port *holder = relaxed_load(&claim->name->port);
    struct hub *hub = name_hub(claim->name);
    struct member_options options = {.concurrency = claim->concurrency, .is_dormant = true};
    struct fault fault;
    if (hub && hub->kind != NAME_SINGLE && member_add(hub, claim->port, options, &fault))
        log_error("%s could not join \"%s\": %s", actor_title(claim->port->owner).text, claim->name->text,
                  fault.text);
    else if (holder->owner == transfer->from)
        name_assign(holder->owner->broker, claim->name, claim->port);
}

/* The old actor leaves the pools and topics that its successor has not claimed. */
static void leave_unclaimed(struct actor *old) {
    list_for_each (port, &old->ports, struct port, owner_link)
        list_for_each (member, &port->memberships, struct member, membership.port_link)
            member_leave(member);
}

/* A sender that resolved a name before it moved is refused from now on, and so resolves the name again. */
static void take_backlog(struct actor *old, struct list *backlog, struct list *ended) {
    lock_scope(&old->lock);
    actor_set_state(old, ACTOR_REFUSING);
    blocked_sends_accept_named(old, ended);
    mailbox_take_in_order(&old->mailbox, backlog);
    list_for_each (message, backlog, struct message, mail.link)
        actor_refund_unread(old, message);
    list_for_each (port, &old->ports, struct port, owner_link)
        port_take_backlog(port, backlog);
}

/* Choosing the successor's port for each message that waited */

/* Several old ports may have copies of one post. So a new port takes the posts to each name from only one old
 * port, and a route records which. */
struct post_route {
    struct table_entry entry;
    const struct message *first; /* it has the name and the old port */
    struct port *port;
};

struct routing {
    struct name_transfer *transfer;
    struct actor *successor;
    struct table routes; /* by the hash of the name */
    const struct message *message;
    uint64_t hash; /* of that message's name */
};

/* The route for the message's name that leads to `port`, or from the message's own port if that is NULL. */
static struct post_route *find_route(struct routing *routing, const struct port *port) {
    const struct message *message = routing->message;
    table_for_each_match (route, &routing->routes, routing->hash, struct post_route, entry)
        if ((port ? route->port == port : route->first->port == message->port) &&
            route->first->name_size == message->name_size &&
            memcmp(message_name(route->first), message_name(message), message->name_size) == 0)
            return route;
    return NULL;
}

/* What a new port's subscriptions to the message's name are. A later value outweighs an earlier one. */
enum kinship {
    NOT_SUBSCRIBED,
    NEWLY_SUBSCRIBED,
    FOLLOWS_OTHER_PORT, /* that old port has had its own copy */
    FOLLOWS_THIS_PORT,
};

static enum kinship kinship_of(struct routing *routing, struct port *port) {
    const struct message *message = routing->message;
    enum kinship most = NOT_SUBSCRIBED;
    list_for_each (member, &port->memberships, struct member, membership.port_link) {
        if (!subscribes_to(member, message_name(message), message->name_size))
            continue;
        const struct name_claim *claim = find(routing->transfer, member->hub->name, port->id);
        enum kinship kinship = !claim || !claim->old_port         ? NEWLY_SUBSCRIBED
                               : claim->old_port == message->port ? FOLLOWS_THIS_PORT
                                                                  : FOLLOWS_OTHER_PORT;
        most = kinship > most ? kinship : most;
    }
    return most;
}

/* The first loop only saves time, for an isolate with thousands of subscriptions to plain names. */
static struct port *choose_subscriber(struct routing *routing, const struct name *name) {
    table_for_each_match (claim, &routing->transfer->claims, routing->hash, struct name_claim, entry)
        if (claim->name == name && claim->old_port == routing->message->port &&
            !find_route(routing, claim->port))
            return claim->port;
    struct port *newcomer = NULL;
    list_for_each (port, &routing->successor->ports, struct port, owner_link) {
        enum kinship kinship = kinship_of(routing, port);
        if (kinship == FOLLOWS_THIS_PORT && !find_route(routing, port))
            return port;
        if (kinship == NEWLY_SUBSCRIBED && !newcomer && !find_route(routing, port))
            newcomer = port;
    }
    return newcomer;
}

/* Without memory for a route, the worst that can happen is that a port gets two copies of a post. */
static struct port *route_post(struct routing *routing, const struct name *name) {
    struct post_route *route = find_route(routing, NULL);
    if (route)
        return route->port;
    struct port *port = choose_subscriber(routing, name);
    if ((route = malloc(sizeof *route))) {
        *route = (struct post_route){.first = routing->message, .port = port};
        table_add(&routing->routes, &route->entry, routing->hash);
    }
    return port;
}

/* The successor's port that has claimed the name that the message was sent to, or that subscribes to it.
 * Returns NULL if there is none. A job goes by its queue's name, which its call has, since a captured one was
 * sent to another. */
static struct port *find_new_port(struct routing *routing, const struct message *message) {
    struct name_table *names = &routing->successor->broker->names;
    if (!message->name_size)
        return NULL;
    struct name *name = message->is_job ? name_find(names, message->call->name, message->call->name_size)
                                        : name_find(names, message_name(message), message->name_size);
    const struct port *holder = name ? relaxed_load(&name->port) : NULL;
    const struct name_claim *claim = holder ? find(routing->transfer, name, 0) : NULL;
    if (claim && !actor_is_topic(holder->owner))
        return claim->port;
    if (message->is_call || message->membership || holder == message->port) /* so it was not published */
        return NULL;
    routing->message = message;
    routing->hash = name_hash(names, message_name(message), message->name_size);
    return route_post(routing, name);
}

static void free_route(struct table_entry *entry) {
    free(container_of(entry, struct post_route, entry));
}

/* Leaves in `backlog` the messages that the successor has no port for. A retained value is not moved, since
 * the successor gets a snapshot of its own. */
static void move_backlog(struct name_transfer *transfer, struct actor *successor, struct list *backlog) {
    struct routing routing = {.transfer = transfer, .successor = successor};
    DEFINE_LIST(moved);
    DEFINE_LIST(superseded);
    list_for_each (message, backlog, struct message, mail.link) {
        struct port *port = find_new_port(&routing, message);
        message->context = (uintptr_t)port;
        if (port)
            list_move(message->is_retained ? &superseded : &moved, &message->mail.link);
    }
    table_clear(&routing.routes, free_route);
    list_for_each (message, &superseded, struct message, mail.link) {
        count_unread_value(message);
        message_free(message);
    }
    lock_scope(&successor->lock);
    list_for_each_reverse (message, &moved, struct message, mail.link) {
        list_remove(&message->mail.link);
        mailbox_push_front(&successor->mailbox, successor->account, message, pointer_of(message->context));
    }
}

void name_transfer_complete(struct name_transfer *transfer, struct actor *successor) {
    table_for_each (claim, &transfer->claims, struct name_claim, entry)
        redirect_member(transfer, claim);
    table_for_each (claim, &transfer->claims, struct name_claim, entry)
        move_name(transfer, claim);
    successor->broker->topic_ops->switch_owner(transfer->from, successor);
    leave_unclaimed(transfer->from);
    DEFINE_LIST(backlog);
    DEFINE_LIST(ended);
    take_backlog(transfer->from, &backlog, &ended);
    move_backlog(transfer, successor, &backlog);
    members_take_back(&backlog);
    dead_letter_all(
        transfer->from, &backlog,
        (struct loss){.code = ISO_E_CLOSED, .cause = "a reload replaced its receiver, and its port with it"});
    blocked_sends_report(&ended);
}
