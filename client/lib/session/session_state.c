#include "client/lib/session/session_state.h"

#include <search.h>
#include <stdlib.h>
#include <string.h>

static int compare_numbers(uint64_t left, uint64_t right) {
    return (left > right) - (left < right);
}

static int compare_ids(const void *left, const void *right) {
    return compare_numbers(((const struct saved_port *)left)->id, ((const struct saved_port *)right)->id);
}

static int compare_new_ids(const void *left, const void *right) {
    return compare_numbers(((const struct saved_port *)left)->new_id,
                           ((const struct saved_port *)right)->new_id);
}

/* A key without a port matches any port. Ports are compared by address, which a restore does not change. */
static int compare_bindings(const void *left, const void *right) {
    const struct port_binding *first = left, *second = right;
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

static void free_nothing(void *item) {
    (void)item;
}

static struct saved_port *find_port(const struct session_state *state, iso_port id) {
    return item_of(tfind(&(struct saved_port){.id = id}, &state->port_tree, compare_ids));
}

static struct port_binding *find_binding(const struct session_state *state, const struct port_binding *key) {
    return item_of(tfind(key, &state->binding_tree, compare_bindings));
}

static void free_binding(struct session_state *state, struct port_binding *binding) {
    tdelete(binding, &state->binding_tree, compare_bindings);
    list_remove(&binding->link);
    list_remove(&binding->port_link);
    state->watch_count -= !binding->name;
    iso_message_free(binding->refusal);
    free(binding->name);
    free(binding);
}

/* Frees a port and its bindings. The caller has removed the port from the trees. */
static void free_port(struct session_state *state, struct saved_port *port) {
    list_for_each (binding, &port->bindings, struct port_binding, port_link)
        free_binding(state, binding);
    list_remove(&port->link);
    buffer_deinit(&port->interface);
    free(port->label);
    free(port);
}

void session_state_init(struct session_state *state) {
    *state = (struct session_state){0};
    list_init(&state->ports);
    list_init(&state->bindings);
}

void session_state_deinit(struct session_state *state) {
    tdestroy(state->port_tree, free_nothing);
    tdestroy(state->new_id_tree, free_nothing);
    list_for_each (port, &state->ports, struct saved_port, link)
        free_port(state, port);
}

bool session_state_add_port(struct session_state *state, iso_port id, const char *label) {
    struct saved_port *port = malloc(sizeof *port);
    if (!port)
        return false;
    *port = (struct saved_port){.id = id, .label = label ? strdup(label) : NULL};
    if ((label && !port->label) || !tsearch(port, &state->port_tree, compare_ids)) {
        free(port->label);
        free(port);
        return false;
    }
    list_init(&port->bindings);
    list_append(&state->ports, &port->link);
    return true;
}

/* The binding may exist already: a watch can be repeated, and an administrator can unregister a name. */
static bool add_binding(struct session_state *state, iso_port port, struct port_binding wanted) {
    if (!(wanted.port = find_port(state, port)))
        return true;
    struct port_binding *binding = find_binding(state, &wanted);
    if (binding) {
        binding->options = wanted.options;
        return true;
    }
    if (!(binding = malloc(sizeof *binding)))
        return false;
    *binding = wanted;
    binding->name = wanted.name ? strdup(wanted.name) : NULL;
    if ((wanted.name && !binding->name) || !tsearch(binding, &state->binding_tree, compare_bindings)) {
        free(binding->name);
        free(binding);
        return false;
    }
    list_append(&state->bindings, &binding->link);
    list_append(&wanted.port->bindings, &binding->port_link);
    state->watch_count += !binding->name;
    return true;
}

bool session_state_add_name(struct session_state *state, const char *name, iso_port port,
                            struct name_options options) {
    return add_binding(state, port, (struct port_binding){.name = (char *)name, .options = options});
}

bool session_state_add_watch(struct session_state *state, iso_port port, iso_port listener) {
    return add_binding(state, listener, (struct port_binding){.watched = port});
}

void session_state_set_interface(struct session_state *state, iso_port port, struct buffer *interface) {
    struct saved_port *saved = find_port(state, port);
    if (!saved)
        return;
    buffer_deinit(&saved->interface);
    saved->interface = *interface;
    *interface = (struct buffer){0};
}

static bool remove_bindings(struct session_state *state, iso_port port, struct port_binding key) {
    if (port && !(key.port = find_port(state, port)))
        return false;
    bool has_removed = false;
    for (struct port_binding *binding; (binding = find_binding(state, &key)); has_removed = true)
        free_binding(state, binding);
    return has_removed;
}

bool session_state_remove_name(struct session_state *state, const char *name, iso_port port) {
    return name && remove_bindings(state, port, (struct port_binding){.name = (char *)name});
}

bool session_state_remove_watch(struct session_state *state, iso_port port, iso_port listener) {
    return listener && remove_bindings(state, listener, (struct port_binding){.watched = port});
}

bool session_state_remove_port(struct session_state *state, iso_port id) {
    struct saved_port *port = find_port(state, id);
    if (!port)
        return false;
    tdelete(port, &state->port_tree, compare_ids);
    free_port(state, port);
    return true;
}

bool session_state_set_new_id(struct session_state *state, struct saved_port *port, iso_port new_id) {
    port->new_id = new_id;
    return !new_id || tsearch(port, &state->new_id_tree, compare_new_ids);
}

void session_state_commit(struct session_state *state) {
    list_for_each (binding, &state->bindings, struct port_binding, link)
        if (binding->refusal)
            free_binding(state, binding);
    tdestroy(state->port_tree, free_nothing);
    state->port_tree = state->new_id_tree;
    state->new_id_tree = NULL;
    list_for_each (port, &state->ports, struct saved_port, link) {
        port->id = port->new_id;
        port->new_id = 0;
        if (!port->id)
            free_port(state, port);
    }
}

void session_state_roll_back(struct session_state *state) {
    tdestroy(state->new_id_tree, free_nothing);
    state->new_id_tree = NULL;
    list_for_each (port, &state->ports, struct saved_port, link)
        port->new_id = 0;
    list_for_each (binding, &state->bindings, struct port_binding, link) {
        iso_message_free(binding->refusal);
        binding->refusal = NULL;
    }
}
