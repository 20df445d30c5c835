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

struct name_transfer *name_transfer_to(struct actor *actor) {
    struct isolate *isolate = actor->ops->is_isolate ? isolate_of(actor) : NULL;
    return isolate && relaxed_load(&isolate->reload_step) == RELOAD_SUCCEEDING
               ? &isolate->tree->reload->name_transfer
               : NULL;
}

/* With a port that is still open: this one, or with 0 any. */
static struct claim *find(struct name_transfer *name_transfer, const struct name *name, uint64_t port_id) {
    for (struct table_entry *entry = table_find(&name_transfer->claims, name->entry.hash);
         entry && entry->hash == name->entry.hash; entry = entry->next) {
        struct claim *claim = container_of(entry, struct claim, entry);
        if (claim->name == name && !relaxed_load(&claim->port->closed) &&
            (!port_id || claim->port->id == port_id))
            return claim;
    }
    return NULL;
}

int name_transfer_claim(struct name_transfer *name_transfer, struct name *name, struct port *port,
                        uint32_t concurrency, struct fault *fault) {
    struct hub *hub = name_hub(name);
    if (find(name_transfer, name, hub && hub->kind != NAME_SINGLE ? port->id : 0))
        return fault_set(fault, ISO_E_EXISTS, "the name \"%s\" is held by %s", name->text,
                         actor_title(port->owner).text);
    if (name_transfer->claims.count >= port->owner->broker->limits.ports)
        return fault_set(fault, ISO_E_LIMIT, "%s has asked for as many names as the limit ports",
                         actor_title(port->owner).text);
    struct claim *claim = malloc(sizeof *claim);
    if (!claim)
        return fault_no_memory(fault);
    *claim = (struct claim){.name = name_retain(name), .port = port_retain(port), .concurrency = concurrency};
    table_add(&name_transfer->claims, &claim->entry, name->entry.hash);
    return 0;
}

static void drop(struct name_transfer *name_transfer, struct claim *claim) {
    table_remove(&name_transfer->claims, &claim->entry);
    name_release(claim->name);
    port_release(claim->port);
    free(claim);
}

bool name_transfer_drop_claims(struct name_transfer *name_transfer, struct name *name, uint64_t port_id) {
    size_t before = name_transfer->claims.count;
    for (struct claim *claim; (claim = find(name_transfer, name, port_id));)
        drop(name_transfer, claim);
    return name_transfer->claims.count < before;
}

void name_transfer_deinit(struct name_transfer *name_transfer) {
    uint64_t hash = 0;
    for (struct table_entry *entry; (entry = table_seek(&name_transfer->claims, hash));) {
        hash = entry->hash;
        drop(name_transfer, container_of(entry, struct claim, entry));
    }
}

const struct name *name_transfer_find_missing(struct name_transfer *name_transfer) {
    const struct name *other = NULL;
    bool provides = false;
    list_each (port_link, &name_transfer->from->ports) {
        struct port *port = container_of(port_link, struct port, owner_link);
        list_each (link, &port->names) {
            const struct name *name = container_of(link, struct name, port_link);
            other = find(name_transfer, name, 0) ? other : name;
        }
        list_each (link, &port->memberships) {
            const struct hub *hub = container_of(link, struct member, port_link)->hub;
            provides |= hub->provider != NULL;
            if (hub->kind == NAME_TOPIC || find(name_transfer, hub->name, 0))
                continue;
            if (hub->provider)
                return hub->name;
            other = hub->name;
        }
    }
    return provides ? NULL : other;
}

static void redirect(struct name_transfer *name_transfer, const struct claim *claim) {
    struct port *holder = relaxed_load(&claim->name->port);
    if (!holder || relaxed_load(&claim->port->closed))
        return;
    struct hub *hub = name_hub(claim->name);
    struct member *member = hub ? member_find_owned(hub, name_transfer->from) : NULL;
    struct fault fault;
    if (member)
        member_redirect(member, claim->port, claim->concurrency);
    else if (hub && hub->kind != NAME_SINGLE && member_join(hub, claim->port, claim->concurrency, &fault))
        log_error("%s could not join \"%s\": %s", actor_title(claim->port->owner).text, claim->name->text,
                  fault.text);
    else if (holder->owner == name_transfer->from)
        name_assign(holder->owner->broker, claim->name, claim->port);
}

/* A sender that found the old port before the names moved is refused from here on, and looks again. */
static void take_backlog(struct actor *old, struct list *backlog, struct list *settled) {
    lock_scope(&old->lock);
    old->stopping = true;
    admission_accept_named(old, settled);
    mailbox_take_in_order(&old->mailbox, backlog);
    list_each (link, backlog)
        port_discharge(old, container_of(link, struct message, mail.link));
    list_each (link, &old->ports)
        port_take_backlog(container_of(link, struct port, owner_link), backlog);
}

static struct port *heir_of(struct name_transfer *name_transfer, const struct message *message) {
    struct names *names = &name_transfer->from->broker->names;
    struct name *name =
        message->name_size ? name_find(names, message_name(message), message->name_size) : NULL;
    struct claim *claim = name ? find(name_transfer, name, 0) : NULL;
    return claim ? claim->port : NULL;
}

void name_transfer_complete(struct name_transfer *name_transfer, struct actor *successor) {
    table_each (entry, &name_transfer->claims, 0)
        redirect(name_transfer, container_of(entry, struct claim, entry));
    struct list backlog, settled;
    list_init(&backlog);
    list_init(&settled);
    take_backlog(name_transfer->from, &backlog, &settled);

    lock_acquire(&successor->lock);
    for (struct list *link = backlog.previous, *earlier; link != &backlog; link = earlier) {
        earlier = link->previous;
        struct message *message = container_of(link, struct message, mail.link);
        struct port *heir = heir_of(name_transfer, message);
        if (!heir)
            continue;
        list_remove(link);
        mailbox_push_first(&successor->mailbox, successor->account, message, heir);
    }
    lock_release(&successor->lock);

    list_each (link, &backlog)
        dead_letter(name_transfer->from, container_of(link, struct message, mail.link),
                    "a reload replaced its receiver, and its port with it");
    admission_report(&settled);
}
