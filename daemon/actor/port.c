#include "daemon/actor/port.h"

#include "daemon/actor/observer.h"
#include "daemon/base/random.h"
#include "daemon/delivery/call.h"
#include "daemon/delivery/dead_letter.h"
#include "daemon/delivery/watch.h"
#include "daemon/dispatch/registration.h"

#include <inttypes.h>
#include <stdlib.h>

static int create(struct actor *owner, const char *label, bool is_control, uint64_t id, struct port **out,
                  struct fault *fault) {
    struct broker *broker = owner->broker;
    size_t label_size = strlen(label) + 1;
    int error = account_check(owner->account, sizeof(struct port) + label_size, fault);
    if (error)
        return error;
    struct port *port = malloc(sizeof *port + label_size);
    if (!port)
        return fault_no_memory(fault);
    *port = (struct port){.owner = actor_retain(owner),
                          .references = 1,
                          .is_control = is_control,
                          .is_standing = owner->ops->is_hub};
    memcpy(port->label, label, label_size);
    list_init(&port->calls);
    list_init(&port->names);
    list_init(&port->memberships);
    list_init(&port->watchers);
    list_init(&port->listening);
    for (port->id = id; !port->id || port_map_find(&broker->ports, port->id);)
        port->id = random_id();
    account_charge(owner->account, sizeof *port + label_size);
    list_prepend(&owner->ports, &port->owner_link);
    port_map_add(&broker->ports, port);
    if (is_traced(broker))
        observe_open(port);
    *out = port;
    return 0;
}

int port_open_control(struct actor *owner, struct port **out, struct fault *fault) {
    return create(owner, "", true, 0, out, fault);
}

int port_open_standing(struct actor *hub, uint64_t id, struct port **out, struct fault *fault) {
    return create(hub, "", false, id, out, fault);
}

int port_open(struct actor *owner, const char *label, bool keep_alive, struct port **out,
              struct fault *fault) {
    if (label && strlen(label) > PORT_LABEL_LIMIT)
        return fault_set(fault, ISO_E_INVALID, "a port's label holds %d bytes at most", PORT_LABEL_LIMIT);
    lock_scope(&owner->broker->registry);
    if (actor_is_closed(owner))
        return fault_set(fault, ISO_E_CLOSED, "%s has ended", actor_title(owner).text);
    if (owner->port_count >= owner->broker->limits.ports)
        return fault_set(fault, ISO_E_LIMIT, "%s is at the limit ports (%" PRIu64 "); close some or raise it",
                         actor_title(owner).text, owner->broker->limits.ports);
    int error = create(owner, label ? label : "", false, 0, out, fault);
    if (error)
        return error;
    owner->port_count++;
    owner->keep_alive_ports += keep_alive;
    (*out)->keep_alive = keep_alive;
    return 0;
}

void port_release(struct port *port) {
    if (!reference_drop(&port->references))
        return;
    actor_release(port->owner);
    free(port);
}

void port_withdraw(struct port *port) {
    struct broker *broker = port->owner->broker;
    name_drop_all(port);
    port_map_remove(&broker->ports, port);
    account_refund(port->owner->account, sizeof *port + strlen(port->label) + 1);
    lock_scope(&port->owner->lock);
    relaxed_store(&port->closed, true);
}

void port_discharge(struct actor *owner, struct message *message) {
    mailbox_refund(&owner->mailbox, owner->account, message_cost(message));
    if (message->holds_slot)
        slot_release(owner);
}

void port_take_backlog(struct port *port, struct list *backlog) {
    for (struct message *message; (message = mailbox_pop_for_port(&port->owner->mailbox, port));) {
        port_discharge(port->owner, message);
        list_append(backlog, &message->mail.link);
    }
}

void port_drop_backlog(struct port *port) {
    struct actor *owner = port->owner;
    struct list dropped, settled;
    list_init(&dropped);
    list_init(&settled);

    lock_acquire(&owner->lock);
    port_take_backlog(port, &dropped);
    admission_refuse_port(port, &settled);
    /* No wake is needed for what this lets in: an owner that lives on is the one running this. */
    if (!actor_is_closed(owner))
        admission_fill_room(owner, &settled);
    bool owes_calls = !list_is_empty(&port->calls);
    lock_release(&owner->lock);

    if (owes_calls)
        call_close_all(owner, &port->calls);
    if (actor_is_closed(owner))
        hub_take_back(&dropped);
    const char *cause = !actor_is_closed(owner)  ? "its port was closed"
                        : owner->ops->is_isolate ? "its receiver ended"
                        : owner->ops->is_hub     ? "the last holder of the name went"
                                                 : "its receiver disconnected";
    list_each (link, &dropped)
        dead_letter(owner, container_of(link, struct message, mail.link), cause);
    admission_report(&settled);
}

void port_close(struct port *port) {
    struct actor *owner = port->owner;
    lock_scope(&owner->broker->registry);
    if (!actor_is_closed(owner)) {
        if (is_traced(owner->broker))
            observe_close(port, "closed");
        port_withdraw(port);
        port_drop_backlog(port);
        watch_announce_close(port, "closed");
    }
    owner->port_count--;
    owner->keep_alive_ports -= port->keep_alive;
    list_remove(&port->owner_link);
    port_release(port);
}

int port_not_open(uint64_t id, struct fault *fault) {
    return fault_set(fault, ISO_E_CLOSED, "port %" PRIu64 " is closed, or never existed", id);
}

int port_find_own(struct actor *owner, uint64_t id, struct port **out, struct fault *fault) {
    struct port *port = *out = port_map_acquire(&owner->broker->ports, id);
    if (!port)
        return port_not_open(id, fault);
    bool is_own = port->owner == owner && !port->is_control;
    *out = is_own ? port : NULL;
    port_release(port); /* if it is the owner's, the owner's own reference keeps it */
    return is_own ? 0
                  : fault_set(fault, ISO_E_DENIED, "port %" PRIu64 " is another's; use one of your own", id);
}

void port_set_mode(struct port *port, enum port_mode gate) {
    port->mode = gate;
    if (gate == PORT_ON_HOLD)
        return;
    lock_scope(&port->owner->lock);
    mailbox_revisit(&port->owner->mailbox, port);
}

size_t port_backlog(struct port *port) {
    lock_scope(&port->owner->lock);
    return port->queued;
}
