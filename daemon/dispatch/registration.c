#include "daemon/dispatch/registration.h"

#include "daemon/delivery/lookup.h"
#include "daemon/dispatch/member.h"
#include "daemon/dispatch/name_transfer.h"
#include "daemon/dispatch/pool.h"

#include <inttypes.h>

bool name_kind_parse(const char *text, size_t size, enum name_kind *kind) {
    for (*kind = 0; *kind < NAME_QUEUE; ++*kind)
        if (strlen(name_kinds[*kind]) == size && memcmp(name_kinds[*kind], text, size) == 0)
            return true;
    return false;
}

static struct name_privileges privileges_of(struct actor *actor) {
    return actor->ops->name_privileges ? actor->ops->name_privileges(actor) : (struct name_privileges){0};
}

/* Gives the name to a new hub, which has no members yet. */
static int open_hub(struct broker *broker, struct name *name, enum name_kind kind, struct hub **out,
                    struct fault *fault) {
    int error =
        hub_open(broker, kind == NAME_TOPIC ? broker->topic_ops : &pool_ops, name, name->text, 0, out, fault);
    if (error)
        return error;
    (*out)->kind = kind;
    name_assign(broker, name, (*out)->port);
    return 0;
}

/* A hub without a provider closes when its last member leaves, so it has a first member. */
static struct actor_title first_member_title(struct hub *hub) {
    assert(!list_is_empty(&hub->members));
    return actor_title(container_of(hub->members.next, struct member, hub_link)->port->owner);
}

/* The instances of a configured isolate form a pool, whether each asks for a single name or for a pool. */
static int check_kind(struct hub *hub, struct port *port, enum name_kind kind, struct fault *fault) {
    const char *name = hub->name->text;
    if (hub->provider && hub->provider != privileges_of(port->owner).provider &&
        !provider_admits(hub->provider, port->owner))
        return fault_set(fault, ISO_E_EXISTS, "the name \"%s\" is reserved for the configured %s %s", name,
                         hub->provider->noun, hub->provider->name);
    if (hub->provider && kind == NAME_TOPIC)
        return fault_set(fault, ISO_E_INVALID,
                         "the name \"%s\" is one that the %s provides, so it cannot be a topic", name,
                         hub->provider->noun);
    if (!hub->provider && hub->kind == NAME_QUEUE)
        return kind == NAME_POOL
                   ? 0
                   : fault_set(fault, ISO_E_EXISTS,
                               "the name \"%s\" is a queue, which a worker joins as a pool", name);
    if (!hub->provider && hub->kind == NAME_SINGLE)
        return fault_set(fault, ISO_E_EXISTS, "the name \"%s\" is held by an isolate that is stopping, %s",
                         name, first_member_title(hub).text);
    if (!hub->provider && hub->kind != kind)
        return fault_set(fault, ISO_E_EXISTS, "the name \"%s\" is a %s that %s has joined", name,
                         name_kinds[hub->kind], first_member_title(hub).text);
    return 0;
}

static int add_member(struct hub *hub, struct port *port, const struct registration *wanted,
                      struct fault *fault) {
    struct name_transfer *transfer = privileges_of(port->owner).transfer;
    bool is_dormant = transfer && hub->kind == NAME_TOPIC && name_transfer_delays_topic(transfer, hub->name);
    return member_add(hub, port,
                      (struct member_options){.concurrency = wanted->concurrency,
                                              .has_default_concurrency = wanted->has_default_concurrency,
                                              .reports_misses = wanted->reports_misses,
                                              .is_dormant = is_dormant},
                      fault);
}

static int join(struct hub *hub, struct port *port, const struct registration *wanted, struct fault *fault) {
    int error = check_kind(hub, port, wanted->kind, fault);
    if (error)
        return error;
    if (member_find(hub, port))
        return hub->kind == NAME_TOPIC
                   ? fault_set(fault, ISO_E_EXISTS, "that port has subscribed to \"%s\" already",
                               hub->name->text)
                   : name_already_held(hub->name, port, fault);
    struct name_transfer *transfer = privileges_of(port->owner).transfer;
    if (transfer && member_find_owned(hub, transfer->from))
        return name_transfer_claim(transfer, hub->name, port, wanted->concurrency, fault);
    if (hub->kind == NAME_SINGLE && wanted->kind == NAME_SINGLE && !list_is_empty(&hub->members))
        return name_already_held(hub->name, list_first(&hub->members, struct member, hub_link)->port, fault);
    if (hub->kind == NAME_SINGLE && wanted->kind == NAME_POOL)
        hub_set_provider(hub, hub->provider, NAME_POOL);
    error = add_member(hub, port, wanted, fault);
    if (!error && hub->provider && hub->provider->on_register)
        hub->provider->on_register(port->owner);
    return error;
}

static int assign_or_join(struct name *name, struct port *port, const struct registration *wanted,
                          struct fault *fault) {
    struct broker *broker = port->owner->broker;
    struct port *holder = relaxed_load(&name->port);
    struct hub *hub = name_hub(name);
    if (hub)
        return join(hub, port, wanted, fault);
    if (holder) {
        struct name_transfer *transfer = privileges_of(port->owner).transfer;
        return transfer && transfer->from == holder->owner && wanted->kind == NAME_SINGLE
                   ? name_transfer_claim(transfer, name, port, 0, fault)
                   : name_already_held(name, holder, fault);
    }
    if (wanted->kind == NAME_SINGLE) {
        name_assign(broker, name, port);
        name_end_lookups(name);
        return 0;
    }
    int error = open_hub(broker, name, wanted->kind, &hub, fault);
    if (!error && (error = add_member(hub, port, wanted, fault)))
        hub_close(hub, "closed");
    return error;
}

/* Interfaces. A topic's posts and a queue's jobs have no method, so a port with an interface could take none.
 */

static bool carries_no_methods(const struct hub *hub) {
    return hub && (hub->kind == NAME_TOPIC || hub_is_queue(hub));
}

static int check_interface(struct port *port, const struct interface *wanted, const struct name *name,
                           enum name_kind kind, struct fault *fault) {
    const struct interface *present = relaxed_load(&port->interface);
    if (wanted && present && wanted->fingerprint != present->fingerprint)
        return fault_set(fault, ISO_E_INVALID,
                         "that port has another interface already; open a port for each");
    if ((wanted || present) && (kind == NAME_TOPIC || carries_no_methods(name_hub(name))))
        return fault_set(fault, ISO_E_INVALID,
                         "a port with an interface cannot join the %s \"%s\", whose messages have no methods",
                         kind == NAME_TOPIC ? "topic" : name_kinds[name_hub(name)->kind], name->text);
    if (!wanted || present)
        return 0;
    list_for_each (member, &port->memberships, struct member, membership.port_link)
        if (carries_no_methods(member->hub))
            return fault_set(
                fault, ISO_E_INVALID,
                "that port has joined the %s \"%s\", whose messages have no methods; open another "
                "for the interface",
                name_kinds[member->hub->kind], member->hub->name->text);
    return account_check(port->owner->account, wanted->cost, fault);
}

static void set_interface(struct port *port, struct interface *interface) {
    lock_scope(&port->owner->lock);
    port_set_interface(port, interface);
}

/* The port has its interface before anybody can find it by the name. */
static int register_with_interface(struct name *name, struct port *port, const struct registration *wanted,
                                   struct interface *interface, struct fault *fault) {
    int error = check_interface(port, interface, name, wanted->kind, fault);
    if (error || !interface || relaxed_load(&port->interface))
        return error ? error : assign_or_join(name, port, wanted, fault);
    set_interface(port, interface);
    if ((error = assign_or_join(name, port, wanted, fault)))
        set_interface(port, NULL);
    else
        account_charge(port->owner->account, interface->cost);
    return error;
}

static int register_valid_name(struct port *port, const struct registration *registration,
                               struct interface *interface, struct fault *fault) {
    struct actor *owner = port->owner;
    struct broker *broker = owner->broker;
    registry_scope(broker);
    if (relaxed_load(&port->closed))
        return port_not_open(port->id, fault);
    if (owner->name_count >= broker->limits.ports)
        return fault_set(fault, ISO_E_LIMIT,
                         "%s holds as many names as the limit ports (%" PRIu64
                         "); unregister some or raise it",
                         actor_title(owner).text, broker->limits.ports);
    struct name *name;
    int error = account_check(owner->account, sizeof *name + registration->name_size, fault);
    if (error || (error = name_pin(broker, registration->name, registration->name_size, &name, fault)))
        return error;
    error = register_with_interface(name, port, registration, interface, fault);
    name_unpin(broker, name);
    return error;
}

int name_register(struct port *port, const struct registration *registration, struct fault *fault) {
    struct interface *interface = NULL;
    int error = (registration->kind == NAME_TOPIC ? name_check_pattern : name_check)(
        registration->name, registration->name_size, fault);
    if (!error && registration->interface.data)
        error = interface_parse(&port->owner->broker->names, registration->interface, &interface, fault);
    if (!error)
        error = register_valid_name(port, registration, interface, fault);
    interface_release(interface);
    return error;
}

static int check_holder(struct actor *actor, const struct name *name, const struct port *holder,
                        bool is_administrator, struct fault *fault) {
    if (holder->owner == actor || is_administrator)
        return 0;
    return fault_set(fault, ISO_E_DENIED, "the name \"%s\" is held by %s, and only its holder may give it up",
                     name->text, actor_title(holder->owner).text);
}

static int not_held_by_port(const struct name *name, struct fault *fault) {
    return fault_set(fault, ISO_E_NOT_FOUND, "the name \"%s\" is not held by that port", name->text);
}

static int leave(struct actor *actor, struct hub *hub, uint64_t port_id, bool is_administrator,
                 struct fault *fault) {
    struct member *member;
    if (port_id) {
        struct port *port = port_map_find(&actor->broker->ports, port_id);
        if (!(member = port ? member_find(hub, port) : NULL))
            return not_held_by_port(hub->name, fault);
    } else if (hub->kind == NAME_SINGLE && !list_is_empty(&hub->members)) {
        member = list_first(&hub->members, struct member, hub_link);
    } else if (!(member = member_find_owned(hub, actor))) {
        return fault_set(fault, ISO_E_NOT_FOUND, "no port of yours has the name \"%s\"", hub->name->text);
    }
    int error = check_holder(actor, hub->name, member->port, is_administrator, fault);
    /* A hub that closes is not freed while the registry is held. */
    for (; !error && member; member = port_id ? NULL : member_find_owned(hub, actor))
        member_leave(member);
    return error;
}

int name_unregister(struct actor *actor, const char *text, size_t size, uint64_t port_id,
                    bool is_administrator, struct fault *fault) {
    struct broker *broker = actor->broker;
    int error = name_check_pattern(text, size, fault);
    if (error)
        return error;
    registry_scope(broker);
    struct name *name = name_find(&broker->names, text, size);
    struct port *holder = name ? relaxed_load(&name->port) : NULL;
    if (!holder)
        return name_not_found(text, size, fault);
    struct name_transfer *transfer = privileges_of(actor).transfer;
    if (transfer && name_transfer_drop_claims(transfer, name, port_id))
        return 0;
    if (name_hub(name))
        return leave(actor, name_hub(name), port_id, is_administrator, fault);
    if (port_id && holder->id != port_id)
        return not_held_by_port(name, fault);
    if (!(error = check_holder(actor, name, holder, is_administrator, fault)))
        name_assign(broker, name, NULL);
    return error;
}

int name_check_reservable(struct broker *broker, const char *text, bool (*gives_way)(struct actor *holder),
                          struct fault *fault) {
    struct name *name = name_find(&broker->names, text, strlen(text));
    struct port *holder = name ? relaxed_load(&name->port) : NULL;
    if (!holder)
        return 0;
    struct hub *hub = name_hub(name);
    if (!hub)
        return gives_way(holder->owner) ? 0 : name_already_held(name, holder, fault);
    list_for_each (member, &hub->members, struct member, hub_link)
        if (!hub->provider && !gives_way(member->port->owner))
            return name_already_held(name, member->port, fault);
    return 0;
}

int name_reserve(struct broker *broker, const char *text, struct provider *provider, enum name_kind kind,
                 struct hub **out, struct fault *fault) {
    struct name *name;
    int error = name_pin(broker, text, strlen(text), &name, fault);
    if (error)
        return error;
    struct hub *hub = name_hub(name);
    if (hub && hub->kind == NAME_TOPIC) {
        list_for_each (member, &hub->members, struct member, hub_link)
            member_leave(member);
        hub = NULL;
    }
    if (hub || !(error = open_hub(broker, name, kind, &hub, fault))) {
        hub_set_provider(hub, provider, kind);
        *out = hub;
    }
    name_unpin(broker, name);
    return error;
}
