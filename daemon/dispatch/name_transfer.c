#include "daemon/dispatch/name_transfer.h"

#include "daemon/delivery/blocked_send.h"
#include "daemon/delivery/dead_letter.h"
#include "daemon/delivery/lifecycle.h"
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
    struct name_claim *next_pattern;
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
    struct fault fault;
    if (hub && hub->kind != NAME_SINGLE &&
        member_add(hub, claim->port, (struct member_options){.concurrency = claim->concurrency}, &fault))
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

/* Links the claims of open ports on patterns through `next_pattern`, and returns the first. */
static struct name_claim *list_patterns(struct name_transfer *transfer) {
    struct name_claim *first = NULL;
    table_for_each (claim, &transfer->claims, struct name_claim, entry) {
        if (!name_is_pattern(claim->name->text, claim->name->size) || relaxed_load(&claim->port->closed))
            continue;
        claim->next_pattern = first;
        first = claim;
    }
    return first;
}

/* The successor's port that has claimed the name that the message was sent to, or else a pattern through
 * which the message came. Returns NULL if there is none. */
static struct port *find_new_port(struct name_transfer *transfer, const struct name_claim *patterns,
                                  const struct message *message) {
    if (!message->name_size)
        return NULL;
    struct name *name = name_find(&transfer->from->broker->names, message_name(message), message->name_size);
    const struct name_claim *exact = name ? find(transfer, name, 0) : NULL;
    bool may_be_by_pattern = !message->is_call && !message->membership &&
                             (!exact || (exact->old_port && exact->old_port != message->port));
    for (const struct name_claim *claim = patterns; claim && may_be_by_pattern; claim = claim->next_pattern)
        if (claim->old_port == message->port &&
            glob_match(claim->name->text, message_name(message), message->name_size, GLOB_STAR_MATCHES_ALL))
            return claim->port;
    return exact ? exact->port : NULL;
}

void name_transfer_complete(struct name_transfer *transfer, struct actor *successor) {
    table_for_each (claim, &transfer->claims, struct name_claim, entry)
        redirect_member(transfer, claim);
    successor->broker->topic_ops->after_redirects(successor);
    table_for_each (claim, &transfer->claims, struct name_claim, entry)
        move_name(transfer, claim);
    leave_unclaimed(transfer->from);
    DEFINE_LIST(backlog);
    DEFINE_LIST(ended);
    take_backlog(transfer->from, &backlog, &ended);

    const struct name_claim *patterns = list_patterns(transfer);
    lock_acquire(&successor->lock);
    list_for_each_reverse (message, &backlog, struct message, mail.link) {
        struct port *port = find_new_port(transfer, patterns, message);
        if (!port)
            continue;
        list_remove(&message->mail.link);
        mailbox_push_front(&successor->mailbox, successor->account, message, port);
    }
    lock_release(&successor->lock);

    members_take_back(&backlog);
    dead_letter_all(
        transfer->from, &backlog,
        (struct loss){.code = ISO_E_CLOSED, .cause = "a reload replaced its receiver, and its port with it"});
    blocked_sends_report(&ended);
}
