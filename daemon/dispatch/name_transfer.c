#include "daemon/dispatch/name_transfer.h"

#include "daemon/delivery/dead_letter.h"
#include "daemon/dispatch/member.h"
#include "daemon/isolate/reload.h"

#include <stdlib.h>

struct claim {
    struct table_entry entry;
    struct name *name; /* retained */
    struct port *port; /* retained */
    uint32_t concurrency;
};

struct handover *handover_to(struct handler *handler) {
    struct isolate *isolate = handler->type->is_isolate ? isolate_of(handler) : NULL;
    return isolate && relaxed_load(&isolate->reload_step) == RELOAD_SUCCEEDING
               ? &isolate->family->reload->handover
               : NULL;
}

/* With a port that is still open: this one, or with 0 any. */
static struct claim *find(struct handover *handover, const struct name *name, uint64_t port_id) {
    for (struct table_entry *entry = table_find(&handover->claims, name->entry.hash);
         entry && entry->hash == name->entry.hash; entry = entry->next) {
        struct claim *claim = container_of(entry, struct claim, entry);
        if (claim->name == name && !relaxed_load(&claim->port->closed) &&
            (!port_id || claim->port->id == port_id))
            return claim;
    }
    return NULL;
}

int handover_claim(struct handover *handover, struct name *name, struct port *port, uint32_t concurrency,
                   struct fault *fault) {
    struct hub *hub = name_hub(name);
    if (find(handover, name, hub && hub->kind != NAME_SINGLE ? port->id : 0))
        return fault_set(fault, ISO_E_EXISTS, "the name \"%s\" is held by %s", name->text,
                         handler_title(port->owner).text);
    if (handover->claims.count >= port->owner->broker->limits.ports)
        return fault_set(fault, ISO_E_LIMIT, "%s has asked for as many names as the limit ports",
                         handler_title(port->owner).text);
    struct claim *claim = malloc(sizeof *claim);
    if (!claim)
        return fault_no_memory(fault);
    *claim = (struct claim){.name = name_retain(name), .port = port_retain(port), .concurrency = concurrency};
    table_add(&handover->claims, &claim->entry, name->entry.hash);
    return 0;
}

static void drop(struct handover *handover, struct claim *claim) {
    table_remove(&handover->claims, &claim->entry);
    name_release(claim->name);
    port_release(claim->port);
    free(claim);
}

bool handover_drop_claims(struct handover *handover, struct name *name, uint64_t port_id) {
    size_t before = handover->claims.count;
    for (struct claim *claim; (claim = find(handover, name, port_id));)
        drop(handover, claim);
    return handover->claims.count < before;
}

void handover_deinit(struct handover *handover) {
    uint64_t hash = 0;
    for (struct table_entry *entry; (entry = table_seek(&handover->claims, hash));) {
        hash = entry->hash;
        drop(handover, container_of(entry, struct claim, entry));
    }
}

const struct name *handover_find_missing(struct handover *handover) {
    const struct name *other = NULL;
    bool provides = false;
    list_each (port_link, &handover->from->ports) {
        struct port *port = container_of(port_link, struct port, owner_link);
        list_each (link, &port->names) {
            const struct name *name = container_of(link, struct name, port_link);
            other = find(handover, name, 0) ? other : name;
        }
        list_each (link, &port->memberships) {
            const struct hub *hub = container_of(link, struct member, port_link)->hub;
            provides |= hub->provider != NULL;
            if (hub->kind == NAME_TOPIC || find(handover, hub->name, 0))
                continue;
            if (hub->provider)
                return hub->name;
            other = hub->name;
        }
    }
    return provides ? NULL : other;
}

static void redirect(struct handover *handover, const struct claim *claim) {
    struct port *holder = relaxed_load(&claim->name->port);
    if (!holder || relaxed_load(&claim->port->closed))
        return;
    struct hub *hub = name_hub(claim->name);
    struct member *member = hub ? member_find_owned(hub, handover->from) : NULL;
    struct fault fault;
    if (member)
        member_redirect(member, claim->port, claim->concurrency);
    else if (hub && hub->kind != NAME_SINGLE && member_join(hub, claim->port, claim->concurrency, &fault))
        log_error("%s could not join \"%s\": %s", handler_title(claim->port->owner).text, claim->name->text,
                  fault.text);
    else if (holder->owner == handover->from)
        name_assign(holder->owner->broker, claim->name, claim->port);
}

/* A sender that found the old port before the names moved is refused from here on, and looks again. */
static void take_backlog(struct handler *old, struct list *backlog, struct list *settled) {
    lock_scope(&old->lock);
    old->stopping = true;
    admission_accept_named(old, settled);
    mailbox_take_in_order(&old->mailbox, backlog);
    list_each (link, backlog)
        port_discharge(old, container_of(link, struct message, mail.link));
    list_each (link, &old->ports)
        port_take_backlog(container_of(link, struct port, owner_link), backlog);
}

static struct port *heir_of(struct handover *handover, const struct message *message) {
    struct names *names = &handover->from->broker->names;
    struct name *name =
        message->name_size ? name_find(names, message_name(message), message->name_size) : NULL;
    struct claim *claim = name ? find(handover, name, 0) : NULL;
    return claim ? claim->port : NULL;
}

void handover_complete(struct handover *handover, struct handler *successor) {
    table_each (entry, &handover->claims, 0)
        redirect(handover, container_of(entry, struct claim, entry));
    struct list backlog, settled;
    list_init(&backlog);
    list_init(&settled);
    take_backlog(handover->from, &backlog, &settled);

    lock_acquire(&successor->lock);
    for (struct list *link = backlog.previous, *earlier; link != &backlog; link = earlier) {
        earlier = link->previous;
        struct message *message = container_of(link, struct message, mail.link);
        struct port *heir = heir_of(handover, message);
        if (!heir)
            continue;
        list_remove(link);
        mailbox_push_first(&successor->mailbox, successor->account, message, heir);
    }
    lock_release(&successor->lock);

    list_each (link, &backlog)
        dead_letter(handover->from, container_of(link, struct message, mail.link),
                    "a reload replaced its receiver, and its port with it");
    admission_report(&settled);
}
