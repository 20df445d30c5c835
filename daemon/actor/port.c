#include "daemon/actor/port.h"

#include "daemon/base/held_blocks.h"

#include <inttypes.h>
#include <stdlib.h>

void port_release(struct port *port) {
    if (!reference_drop(&port->references))
        return;
    assert(!port->first && !port->wait_queue && list_is_empty(&port->calls));
    assert(list_is_empty(&port->names) && list_is_empty(&port->memberships));
    assert(list_is_empty(&port->watchers) && list_is_empty(&port->listening));
    interface_release(relaxed_load(&port->interface));
    actor_release(port->owner);
    free_or_hold(port, sizeof *port);
}

void port_set_interface(struct port *port, struct interface *interface) {
    assert(lock_is_held(&port->owner->lock));
    struct interface *former = relaxed_load(&port->interface);
    relaxed_store(&port->interface, interface_retain(interface));
    interface_release(former);
}

#define NOT_OPEN " is closed, or never existed"

int port_not_open(uint64_t id, struct fault *fault) {
    return fault_set(fault, ISO_E_CLOSED, "port %" PRIu64 NOT_OPEN, id);
}

void port_replace_id_in_error(struct fault *fault, const char *name, size_t size) {
    if (fault->code == ISO_E_CLOSED && strstr(fault->text, NOT_OPEN))
        fault_format(fault, ISO_E_CLOSED, "the port that had the name \"%.*s\" is closed", (int)size, name);
}

void port_set_mode(struct port *port, enum port_mode mode) {
    port->mode = mode;
    if (mode == PORT_ON_HOLD)
        return;
    lock_scope(&port->owner->lock);
    mailbox_requeue_skipped(&port->owner->mailbox, port);
}

size_t port_backlog(struct port *port) {
    lock_scope(&port->owner->lock);
    return port->queued;
}
