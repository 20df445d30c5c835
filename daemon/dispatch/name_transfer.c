#include "daemon/dispatch/name_transfer.h"

#include "daemon/delivery/blocked_send.h"
#include "daemon/delivery/dead_letter.h"
#include "daemon/delivery/lifecycle.h"
#include "daemon/dispatch/backlog_transfer.h"
#include "daemon/dispatch/member.h"

#include <stdlib.h>

int name_transfer_claim(struct name_transfer *transfer, struct name *name, struct port *port,
                        uint32_t concurrency, struct fault *fault) {
    struct hub *hub = name_hub(name);
    if (name_claim_find(transfer, name, hub && hub->kind != NAME_SINGLE ? port->id : 0))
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
    for (struct name_claim *claim; (claim = name_claim_find(transfer, name, port_id));) {
        table_remove(&transfer->claims, &claim->entry);
        free_claim(&claim->entry);
    }
    return transfer->claims.count < before;
}

void name_transfer_deinit(struct name_transfer *transfer) {
    table_clear(&transfer->claims, free_claim);
}

bool name_transfer_delays_topic(struct name_transfer *transfer, const struct name *name) {
    list_for_each (port, &transfer->from->ports, struct port, owner_link)
        list_for_each (member, &port->memberships, struct member, membership.port_link)
            if (member_subscribes_to(member, name->text, name->size))
                return true;
    return name_is_pattern(name->text, name->size);
}

const struct name *name_transfer_find_missing(struct name_transfer *transfer) {
    const struct name *other = NULL;
    bool provides = false;
    list_for_each (port, &transfer->from->ports, struct port, owner_link) {
        list_for_each (name, &port->names, struct name, port_link)
            other = name_claim_find(transfer, name, 0) ? other : name;
        list_for_each (member, &port->memberships, struct member, membership.port_link) {
            const struct hub *hub = member->hub;
            provides |= hub->provider != NULL;
            if (hub->kind == NAME_TOPIC || name_claim_find(transfer, hub->name, 0))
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
    backlog_transfer(transfer, successor, &backlog);
    members_take_back(&backlog);
    dead_letter_all(
        transfer->from, &backlog,
        (struct loss){.code = ISO_E_CLOSED, .cause = "a reload replaced its receiver, and its port with it"});
    blocked_sends_report(&ended);
}
