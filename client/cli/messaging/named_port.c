#include "client/cli/messaging/named_port.h"

#include "proto/units.h"

#include <inttypes.h>

int named_port_open(struct cli *cli, struct named_port *port, const char *label, unsigned concurrency) {
    bool is_pool = cli->options[OPTION_POOL].text, is_topic = cli->options[OPTION_TOPIC].text;
    if (is_pool && is_topic)
        return cli_fail_usage(cli, "a name is a pool or a topic; give only one of --pool and --topic");
    *port = (struct named_port){.name = cli->arguments[0]};
    int status = cli_connect(cli);
    iso_client *client = cli->client;
    if (status || (status = cli_check(cli, iso_open_labelled(client, label, &port->port))))
        return status;
    return cli_check(cli, is_pool    ? iso_join_pool(client, port->name, port->port, concurrency)
                          : is_topic ? iso_subscribe_with(client, port->name, port->port, ISO_REPORT_MISSES)
                                     : iso_register(client, port->name, port->port));
}

static void warn_disconnected(struct named_port *port, const char *reason) {
    if (!port->is_disconnected)
        print_warning("disconnected: %s; connecting again", reason);
    port->is_disconnected = true;
}

static int on_reconnected(struct cli *cli, struct named_port *port, const iso_gap *gap) {
    warn_disconnected(port, gap->reason);
    port->is_disconnected = false;
    port->port = iso_gap_port(gap, port->port);
    if (!port->port)
        return cli_fail(cli, ISO_E_LIMIT, "lost the name %s on reconnecting: the daemon opened no port",
                        port->name);
    if (gap->lost_name_count)
        return cli_fail(cli, gap->lost_names->code, "lost the name %s on reconnecting: %s", port->name,
                        gap->lost_names->error);
    print_warning("reconnected after %.1f s, and holds %s again; what was sent meanwhile is missing",
                  (double)gap->duration_ms / 1000, port->name);
    return 0;
}

static int check_connection(struct cli *cli, struct named_port *port) {
    int result = iso_connection_status(cli->client);
    if (result == ISO_E_DENIED)
        return cli_fail(cli, result, "lost the name %s on reconnecting: %s", port->name,
                        iso_last_error(cli->client));
    if (result)
        warn_disconnected(port, iso_last_error(cli->client));
    return 0;
}

int named_port_receive(struct cli *cli, struct named_port *port, iso_message **message) {
    int result = iso_receive(cli->client, 0, message);
    if (result && result != ISO_E_TIMEOUT)
        return cli_check(cli, result);
    const iso_gap *gap = result ? NULL : iso_message_gap(*message);
    uint64_t missed = result ? 0 : iso_message_missed(*message);
    if (!result && !gap && !missed)
        return 0;
    int status = cli_flush(cli); /* so that a warning appears in order among the messages */
    if (status)
        return status;
    if (result)
        return check_connection(cli, port);
    if (missed)
        print_warning("missed %" PRIu64 " message%s to %s, since its mailbox was full", missed,
                      plural(missed), port->name);
    return gap ? on_reconnected(cli, port, gap) : 0;
}

void return_message(struct cli *cli, iso_message *message) {
    if (!iso_unreceive(cli->client, message))
        return;
    iso_message_fail(message, iso_last_error(cli->client)); /* or freeing it would finish it */
    iso_message_free(message);
}

int check_reply_result(struct cli *cli, int result) {
    /* After a timeout the reply is still queued, and is sent when the daemon reads again. */
    return result == ISO_E_DISCONNECTED || result == ISO_E_TIMEOUT ? 0 : cli_check(cli, result);
}
