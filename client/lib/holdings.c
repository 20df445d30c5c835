#include "client/lib/holdings.h"

#include <search.h>
#include <stdlib.h>
#include <string.h>

static int compare_numbers(uint64_t left, uint64_t right) {
    return (left > right) - (left < right);
}

static int compare_ids(const void *left, const void *right) {
    return compare_numbers(((const struct held_port *)left)->id, ((const struct held_port *)right)->id);
}

static int compare_new_ids(const void *left, const void *right) {
    return compare_numbers(((const struct held_port *)left)->reopened_as,
                           ((const struct held_port *)right)->reopened_as);
}

/* A key without a port matches any. Ports go by address, which a restoration does not change. */
static int compare_claims(const void *left, const void *right) {
    const struct claim *first = left, *second = right;
    int order =
        first->name && second->name ? strcmp(first->name, second->name) : !first->name - !second->name;
    if (!order)
        order = compare_numbers(first->watched, second->watched);
    return order || !first->port || !second->port
               ? order
               : compare_numbers((uintptr_t)first->port, (uintptr_t)second->port);
}

static void *item_of(void *const *node) {
    return node ? *node : NULL;
}

static void keep_item(void *item) {
    (void)item;
}

static struct held_port *find_port(const struct holdings *holdings, iso_port id) {
    return item_of(tfind(&(struct held_port){.id = id}, &holdings->port_tree, compare_ids));
}

static struct claim *find_claim(const struct holdings *holdings, const struct claim *key) {
    return item_of(tfind(key, &holdings->claim_tree, compare_claims));
}

static void drop_claim(struct holdings *holdings, struct claim *claim) {
    tdelete(claim, &holdings->claim_tree, compare_claims);
    list_remove(&claim->link);
    list_remove(&claim->port_link);
    holdings->watch_count -= !claim->name;
    iso_message_free(claim->refusal);
    free(claim->name);
    free(claim);
}

/* For one that is in no tree any more. */
static void drop_port(struct holdings *holdings, struct held_port *port) {
    list_each (link, &port->claims)
        drop_claim(holdings, container_of(link, struct claim, port_link));
    list_remove(&port->link);
    free(port->label);
    free(port);
}

void holdings_init(struct holdings *holdings) {
    *holdings = (struct holdings){0};
    list_init(&holdings->ports);
    list_init(&holdings->claims);
}

void holdings_deinit(struct holdings *holdings) {
    if (!holdings->ports.next) /* the client never connected, so holdings_init was not called */
        return;
    tdestroy(holdings->port_tree, keep_item);
    tdestroy(holdings->reopened_tree, keep_item);
    list_each (link, &holdings->ports)
        drop_port(holdings, held_port_of(link));
}

bool holdings_add_port(struct holdings *holdings, iso_port id, const char *label) {
    struct held_port *port = malloc(sizeof *port);
    if (!port)
        return false;
    *port = (struct held_port){.id = id, .label = label ? strdup(label) : NULL};
    if ((label && !port->label) || !tsearch(port, &holdings->port_tree, compare_ids)) {
        free(port->label);
        free(port);
        return false;
    }
    list_init(&port->claims);
    list_append(&holdings->ports, &port->link);
    return true;
}

/* It may be here already: to watch twice is to watch once, and an administrator can take a name away. */
static bool add_claim(struct holdings *holdings, iso_port port, struct claim wanted) {
    if (!(wanted.port = find_port(holdings, port)))
        return true;
    struct claim *claim = find_claim(holdings, &wanted);
    if (claim) {
        claim->kind = wanted.kind;
        claim->concurrency = wanted.concurrency;
        return true;
    }
    if (!(claim = malloc(sizeof *claim)))
        return false;
    *claim = wanted;
    claim->name = wanted.name ? strdup(wanted.name) : NULL;
    if ((wanted.name && !claim->name) || !tsearch(claim, &holdings->claim_tree, compare_claims)) {
        free(claim->name);
        free(claim);
        return false;
    }
    list_append(&holdings->claims, &claim->link);
    list_append(&wanted.port->claims, &claim->port_link);
    holdings->watch_count += !claim->name;
    return true;
}

bool holdings_add_name(struct holdings *holdings, const char *name, iso_port port, const char *kind,
                       unsigned concurrency) {
    return add_claim(holdings, port,
                     (struct claim){.name = (char *)name, .kind = kind, .concurrency = concurrency});
}

bool holdings_add_watch(struct holdings *holdings, iso_port port, iso_port listener) {
    return add_claim(holdings, listener, (struct claim){.watched = port});
}

static bool remove_claims(struct holdings *holdings, iso_port port, struct claim key) {
    if (port && !(key.port = find_port(holdings, port)))
        return false;
    bool has_removed = false;
    for (struct claim *claim; (claim = find_claim(holdings, &key)); has_removed = true)
        drop_claim(holdings, claim);
    return has_removed;
}

bool holdings_remove_name(struct holdings *holdings, const char *name, iso_port port) {
    return name && remove_claims(holdings, port, (struct claim){.name = (char *)name});
}

bool holdings_remove_watch(struct holdings *holdings, iso_port port, iso_port listener) {
    return listener && remove_claims(holdings, listener, (struct claim){.watched = port});
}

bool holdings_remove_port(struct holdings *holdings, iso_port id) {
    struct held_port *port = find_port(holdings, id);
    if (!port)
        return false;
    tdelete(port, &holdings->port_tree, compare_ids);
    drop_port(holdings, port);
    return true;
}

bool holdings_note_reopened(struct holdings *holdings, struct held_port *port, iso_port new_id) {
    port->reopened_as = new_id;
    return !new_id || tsearch(port, &holdings->reopened_tree, compare_new_ids);
}

iso_port holdings_old_id(const struct holdings *holdings, iso_port new_id) {
    const struct held_port *port =
        item_of(tfind(&(struct held_port){.reopened_as = new_id}, &holdings->reopened_tree, compare_new_ids));
    return port ? port->id : new_id;
}

void holdings_commit(struct holdings *holdings) {
    list_each (link, &holdings->claims) {
        struct claim *claim = claim_of(link);
        if (claim->refusal)
            drop_claim(holdings, claim);
    }
    tdestroy(holdings->port_tree, keep_item);
    holdings->port_tree = holdings->reopened_tree;
    holdings->reopened_tree = NULL;
    list_each (link, &holdings->ports) {
        struct held_port *port = held_port_of(link);
        port->id = port->reopened_as;
        port->reopened_as = 0;
        if (!port->id)
            drop_port(holdings, port);
    }
}

void holdings_roll_back(struct holdings *holdings) {
    tdestroy(holdings->reopened_tree, keep_item);
    holdings->reopened_tree = NULL;
    list_each (link, &holdings->ports)
        held_port_of(link)->reopened_as = 0;
    list_each (link, &holdings->claims) {
        struct claim *claim = claim_of(link);
        iso_message_free(claim->refusal);
        claim->refusal = NULL;
    }
}
