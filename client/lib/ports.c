/* Ports, names and watches. A client that reconnects keeps a record of them too. */
#include "client/lib/request.h"

struct params params_to_open(const char *label) {
    struct params params = {0};
    params_add_text(&params, "label", label);
    return params;
}

struct params params_to_register(const char *name, iso_port port, const char *kind, unsigned concurrency) {
    struct params params = {0};
    params_add_text(&params, "name", name);
    params_add_uint(&params, "port", port);
    params_add_text(&params, "kind", kind);
    params_add_uint(&params, "concurrency", concurrency);
    return params;
}

struct params params_to_watch(iso_port port, iso_port listener) {
    struct params params = {0};
    write_uint(params_add(&params, "port"), port); /* 0 too, which is as closed as any */
    params_add_uint(&params, "listener", listener);
    return params;
}

/* NULL unless the client keeps a record. */
static struct holdings *holdings_of(iso_client *client) {
    return client->reconnect.enabled && !link_is_inherited(client->link) ? &client->reconnect.holdings : NULL;
}

/* The check comes first because it may reconnect, which changes the port's id. */
static int check_port(iso_client *client, iso_port *port) {
    int status = client_check(client, ISO_DEFAULT);
    *port = reconnect_current_port(client, *port);
    return status;
}

/* After a request to give something up: the record to take it from, or NULL. In a gap the daemon holds
 * nothing, so the record is all that has to change. */
static struct holdings *holdings_to_reduce(iso_client *client, int status) {
    struct holdings *holdings = holdings_of(client);
    if (holdings && client->reconnect.phase)
        reconnect_interrupt(client);
    return !status || status == ISO_E_DISCONNECTED || status == ISO_E_NOT_FOUND ? holdings : NULL;
}

int iso_open(iso_client *client, iso_port *out) {
    return iso_open_labelled(client, NULL, out);
}

int iso_open_labelled(iso_client *client, const char *label, iso_port *out) {
    struct params params = params_to_open(label);
    iso_port port;
    int status = request_number(client, "open", &params, ISO_DEFAULT, &port);
    if (!status && holdings_of(client) && !holdings_add_port(holdings_of(client), port, label)) {
        iso_close(client, port);
        status = client_no_memory(client);
    }
    if (out)
        *out = status ? 0 : port;
    return status;
}

int iso_close(iso_client *client, iso_port port) {
    iso_port known_as = port;
    int status = check_port(client, &port);
    if (!status) {
        struct params params = {0};
        params_add_uint(&params, "port", port);
        status = request_run(client, "close", &params, ISO_DEFAULT, NULL);
    }
    struct holdings *holdings = holdings_to_reduce(client, status);
    if (holdings && holdings_remove_port(holdings, port))
        status = 0;
    if (!status) {
        inbox_drop_port(&client->inbox, port);
        if (known_as != port)
            inbox_drop_port(&client->inbox, known_as);
        pump_adjust_throttle(client);
    }
    return status;
}

static int take_name(iso_client *client, const char *name, iso_port port, const char *kind,
                     unsigned concurrency) {
    int status = check_port(client, &port);
    if (status)
        return status;
    struct params params = params_to_register(name, port, kind, concurrency);
    status = request_run(client, "register", &params, ISO_DEFAULT, NULL);
    if (status || !holdings_of(client) ||
        holdings_add_name(holdings_of(client), name, port, kind, concurrency))
        return status;
    iso_leave(client, name, port);
    return client_no_memory(client);
}

int iso_register(iso_client *client, const char *name, iso_port port) {
    return take_name(client, name, port, NULL, 0);
}

int iso_join_pool(iso_client *client, const char *name, iso_port port, unsigned concurrency) {
    return take_name(client, name, port, "pool", concurrency);
}

int iso_subscribe(iso_client *client, const char *name, iso_port port) {
    return take_name(client, name, port, "topic", 0);
}

int iso_leave(iso_client *client, const char *name, iso_port port) {
    int status = check_port(client, &port);
    if (!status) {
        struct params params = {0};
        params_add_text(&params, "name", name);
        params_add_uint(&params, "port", port);
        status = request_run(client, "unregister", &params, ISO_DEFAULT, NULL);
    }
    struct holdings *holdings = holdings_to_reduce(client, status);
    return holdings && holdings_remove_name(holdings, name, port) && status == ISO_E_DISCONNECTED ? 0
                                                                                                  : status;
}

int iso_unregister(iso_client *client, const char *name) {
    return iso_leave(client, name, 0);
}

int iso_lookup(iso_client *client, const char *name, int wait_ms, iso_port *out) {
    struct params params = {0};
    params_add_text(&params, "name", name);
    int timeout_ms = ISO_DEFAULT;
    if (wait_ms && wait_ms != ISO_DEFAULT) {
        write_int(params_add(&params, "wait_ms"), wait_ms);
        timeout_ms = wait_ms < 0 ? wait_ms : deadline_left(deadline_after(wait_ms, PATIENCE_MS));
    }
    return request_number(client, "lookup", &params, timeout_ms, out);
}

int iso_watch(iso_client *client, iso_port port, iso_port listener) {
    int status = check_port(client, &listener);
    if (status)
        return status;
    /* Recorded first, since the notice that ends it may come ahead of the result. */
    struct holdings *holdings = holdings_of(client);
    if (holdings && !holdings_add_watch(holdings, port, listener))
        return client_no_memory(client);
    struct params params = params_to_watch(port, listener);
    status = request_run(client, "watch", &params, ISO_DEFAULT, NULL);
    if (status && holdings)
        holdings_remove_watch(holdings_to_reduce(client, 0), port, listener);
    return status;
}

int iso_unwatch(iso_client *client, iso_port port, iso_port listener) {
    int status = check_port(client, &listener);
    if (!status) {
        struct params params = params_to_watch(port, listener);
        status = request_run(client, "unwatch", &params, ISO_DEFAULT, NULL);
    }
    struct holdings *holdings = holdings_to_reduce(client, status);
    return holdings && holdings_remove_watch(holdings, port, listener) ? 0 : status;
}
