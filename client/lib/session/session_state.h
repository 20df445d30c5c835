/* The ports, names and watches that a client with ISO_RECONNECT restores after a gap. Lists keep the order in
 * which they were created, and tsearch(3) trees index them. */
#pragma once

#include "client/lib/frame/params.h"
#include "proto/list.h"

struct saved_port {
    iso_port id;
    char *label;
    struct buffer interface; /* as msgpack; empty if the port has none */
    iso_port new_id;         /* while restoring; 0 if the daemon refused */
    struct list link;
    struct list bindings; /* linked by port_link */
};

/* A name that a port is registered under, or a watch of which the port is the listener. */
struct port_binding {
    struct saved_port *port;
    char *name; /* NULL for a watch */
    struct name_options options;
    iso_port watched;
    iso_message *refusal; /* while restoring, the daemon's error if it refused */
    struct list link, port_link;
};

struct session_state {
    struct list ports, bindings;
    size_t watch_count;
    void *port_tree, *binding_tree;
    void *new_id_tree; /* while restoring: the ports by their new ids */
};

void session_state_init(struct session_state *state);
void session_state_deinit(struct session_state *state);

/* These copy their strings, and return false if out of memory. A name or a watch on a port that is not
 * recorded here is ignored, since it could not be restored. */
bool session_state_add_port(struct session_state *state, iso_port id, const char *label);
bool session_state_add_name(struct session_state *state, const char *name, iso_port port,
                            struct name_options options);
bool session_state_add_watch(struct session_state *state, iso_port port, iso_port listener);

/* Moves `interface` to a recorded port, and leaves the buffer empty. */
void session_state_set_interface(struct session_state *state, iso_port port, struct buffer *interface);

/* These return false if nothing matched. Removing a port removes its bindings. For a name, port 0 is any. */
bool session_state_remove_port(struct session_state *state, iso_port id);
bool session_state_remove_name(struct session_state *state, const char *name, iso_port port);
bool session_state_remove_watch(struct session_state *state, iso_port port, iso_port listener);

/* Records the id of a reopened port. Returns false if out of memory. */
bool session_state_set_new_id(struct session_state *state, struct saved_port *port, iso_port new_id);

/* Completes a restore: ports take their new ids, and refused ports and bindings are removed. */
void session_state_commit(struct session_state *state);

/* Discards the new ids and the refusals of a restore that did not complete. */
void session_state_roll_back(struct session_state *state);
