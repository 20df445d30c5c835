/* Ports, names and watches. With ISO_RECONNECT, each change is also recorded in the session state. */
#include "client/lib/api/ports.h"

#include "client/lib/api/request.h"
#include "client/lib/session/reconnect.h"

/* Returns the session state, or NULL if this client does not reconnect. */
static struct session_state *saved_state(iso_client *client) {
    struct reconnect *reconnect = &client->reconnect;
    return reconnect->enabled && !connection_is_inherited(client->connection) ? &reconnect->state : NULL;
}

/* Maps `port` through each gap whose ISO_RECONNECTED message the program has not received yet. */
static iso_port current_port_id(const iso_client *client, iso_port port) {
    size_t left = client->reconnect.unread_gaps;
    for (const iso_message *message = client->inbox.first; left; message = message->next) {
        if (message->kind == ISO_RECONNECTED) {
            iso_port after = iso_gap_port(iso_message_gap(message), port);
            port = after ? after : port;
            left--;
        }
    }
    return port;
}

/* Checks the client, and then updates `*port`, since the check may reconnect and so change the port's id. */
static int check_port(iso_client *client, iso_port *port) {
    int status = io_check_ready(client, ISO_DEFAULT);
    *port = current_port_id(client, *port);
    return status;
}

/* After a close, unregister or unwatch that returned `status`: returns the session state to remove the item
 * from, or NULL. During a gap the daemon holds nothing, so only the session state has to change. */
static struct session_state *saved_state_for_removal(iso_client *client, int status) {
    struct session_state *state = saved_state(client);
    if (state && client->reconnect.phase)
        reconnect_abort_attempt(client);
    return !status || status == ISO_E_DISCONNECTED || status == ISO_E_NOT_FOUND ? state : NULL;
}

int iso_open(iso_client *client, iso_port *out) {
    return iso_open_labelled(client, NULL, out);
}

int iso_open_labelled(iso_client *client, const char *label, iso_port *out) {
    iso_port port;
    int status = request_number(client, "open", params_for_open(label), ISO_DEFAULT, &port);
    if (!status && saved_state(client) && !session_state_add_port(saved_state(client), port, label)) {
        iso_close(client, port);
        status = client_no_memory(client);
    }
    if (out)
        *out = status ? 0 : port;
    return status;
}

/* Returns the port's unseen deliveries to the daemon, and closes the port. Another receiver may get those
 * deliveries from now on, so they are dropped here whether or not the daemon answers. */
static int return_and_close(iso_client *client, iso_port port) {
    struct param_map params = {0};
    params_add_uint(&params, "port", port);
    if (!port) /* in a frame that returns deliveries, 0 means every port */
        return request_run(client, "close", params, ISO_DEFAULT, NULL);
    if (params.bytes.failed || !deliveries_return_port(&client->deliveries, &client->output, port)) {
        buffer_deinit(&params.bytes);
        return client_no_memory(client);
    }
    inbox_drop_port(&client->inbox, port);
    int status = request_run(client, "close", params, ISO_DEFAULT, NULL);
    if (!status || client->error_result) /* the daemon has answered */
        deliveries_end_return(&client->deliveries);
    return status;
}

int iso_close(iso_client *client, iso_port port) {
    iso_port known_as = port;
    int status = check_port(client, &port);
    if (!status)
        status = return_and_close(client, port);
    struct session_state *state = saved_state_for_removal(client, status);
    if (state && session_state_remove_port(state, port))
        status = 0;
    if (!status) { /* what came before a gap is a dead letter already */
        inbox_drop_port(&client->inbox, port);
        if (known_as != port)
            inbox_drop_port(&client->inbox, known_as);
        io_update_throttle(client);
    }
    return status;
}

int ports_register(iso_client *client, const char *name, iso_port port, struct name_options options,
                   struct buffer *interface) {
    int status = check_port(client, &port);
    if (status)
        return status;
    status = request_run(client, "register", params_for_service(name, port, options, interface), ISO_DEFAULT,
                         NULL);
    if (!status && interface && saved_state(client))
        session_state_set_interface(saved_state(client), port, interface);
    if (status || !saved_state(client) || session_state_add_name(saved_state(client), name, port, options))
        return status;
    iso_leave(client, name, port);
    return client_no_memory(client);
}

int iso_register(iso_client *client, const char *name, iso_port port) {
    return ports_register(client, name, port, (struct name_options){0}, NULL);
}

int iso_join_pool(iso_client *client, const char *name, iso_port port, unsigned concurrency) {
    return ports_register(client, name, port, (struct name_options){"pool", .concurrency = concurrency},
                          NULL);
}

int iso_subscribe(iso_client *client, const char *pattern, iso_port port) {
    return iso_subscribe_with(client, pattern, port, 0);
}

int iso_subscribe_with(iso_client *client, const char *pattern, iso_port port, unsigned flags) {
    if (flags & ~(unsigned)ISO_REPORT_MISSES)
        return client_fail(client, ISO_E_INVALID, "a subscription's flags must be 0 or ISO_REPORT_MISSES");
    return ports_register(client, pattern, port, (struct name_options){"topic", .reports_misses = flags},
                          NULL);
}

int iso_leave(iso_client *client, const char *name, iso_port port) {
    int status = check_port(client, &port);
    if (!status)
        status = request_run(client, "unregister", params_for_name(name, port, (struct name_options){0}),
                             ISO_DEFAULT, NULL);
    struct session_state *state = saved_state_for_removal(client, status);
    return state && session_state_remove_name(state, name, port) && status == ISO_E_DISCONNECTED ? 0 : status;
}

int iso_unregister(iso_client *client, const char *name) {
    return iso_leave(client, name, 0);
}

int iso_lookup(iso_client *client, const char *name, int wait_ms, iso_port *out) {
    struct param_map params = {0};
    params_add_text(&params, "name", name);
    int timeout_ms = ISO_DEFAULT;
    if (wait_ms && wait_ms != ISO_DEFAULT) {
        write_int(params_add(&params, "wait_ms"), wait_ms);
        timeout_ms = wait_ms < 0 ? wait_ms : deadline_left(deadline_after(wait_ms, DAEMON_TIMEOUT_MS));
    }
    return request_number(client, "lookup", params, timeout_ms, out);
}

int iso_watch(iso_client *client, iso_port port, iso_port listener) {
    int status = check_port(client, &listener);
    if (status)
        return status;
    /* Record the watch first, since its `closed` notice may arrive before the result. */
    struct session_state *state = saved_state(client);
    if (state && !session_state_add_watch(state, port, listener))
        return client_no_memory(client);
    status = request_run(client, "watch", params_for_watch(port, listener), ISO_DEFAULT, NULL);
    if (status && state)
        session_state_remove_watch(saved_state_for_removal(client, 0), port, listener);
    return status;
}

int iso_unwatch(iso_client *client, iso_port port, iso_port listener) {
    int status = check_port(client, &listener);
    if (!status)
        status = request_run(client, "unwatch", params_for_watch(port, listener), ISO_DEFAULT, NULL);
    struct session_state *state = saved_state_for_removal(client, status);
    return state && session_state_remove_watch(state, port, listener) ? 0 : status;
}
