#include "client/cli/messaging/named_port.h"

#include "client/cli/base/pattern_hints.h"
#include "proto/units.h"

#include <inttypes.h>
#include <stdio.h>

static int open_port(struct cli *cli, struct named_port *port, const char *label) {
    *port = (struct named_port){.name = cli->arguments[0]};
    int status = cli_connect(cli);
    return status ? status : cli_check(cli, iso_open_labelled(cli->client, label, &port->port));
}

int named_port_subscribe(struct cli *cli, struct named_port *port, const char *label, size_t count) {
    print_pattern_hints((const char *const *)cli->arguments, count);
    int status = open_port(cli, port, label);
    port->is_subscriber = true;
    if (count > 1)
        snprintf(port->others, sizeof port->others, " and %zu more", count - 1);
    for (size_t index = 0; !status && index < count; index++)
        status = cli_check(
            cli, iso_subscribe_with(cli->client, cli->arguments[index], port->port, ISO_REPORT_MISSES));
    return status;
}

int named_port_open(struct cli *cli, struct named_port *port, const char *label, unsigned concurrency) {
    bool is_pool = cli->options[OPTION_POOL].text, is_topic = cli->options[OPTION_TOPIC].text;
    if (is_pool && is_topic)
        return cli_fail_usage(cli, "a name is a pool or a topic; give only one of --pool and --topic");
    if (is_topic)
        return named_port_subscribe(cli, port, label, 1);
    int status = open_port(cli, port, label);
    if (status)
        return status;
    status = cli_check(cli, is_pool ? iso_join_pool(cli->client, port->name, port->port, concurrency)
                                    : iso_register(cli->client, port->name, port->port));
    if (cli->error_code == ISO_E_INVALID && strchr(port->name, '*'))
        append_format(&cli->error, "; a pattern needs --topic");
    return status;
}

/* `name` is the one that was lost, or NULL if all were. */
static int fail_lost(struct cli *cli, const struct named_port *port, const char *name, int code,
                     const char *why) {
    return cli_fail(cli, code, "lost the %s %s%s on reconnecting: %s",
                    port->is_subscriber ? "subscription to" : "name", name ? name : port->name,
                    name ? "" : port->others, why);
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
        return fail_lost(cli, port, NULL, ISO_E_LIMIT, "the daemon opened no port");
    if (gap->lost_name_count)
        return fail_lost(cli, port, gap->lost_names->name, gap->lost_names->code, gap->lost_names->error);
    print_warning("reconnected after %.1f s, and %s %s%s again; what was sent meanwhile is missing%s",
                  (double)gap->duration_ms / 1000, port->is_subscriber ? "is subscribed to" : "holds",
                  port->name, port->others, port->is_subscriber ? ", apart from retained values" : "");
    return 0;
}

static int check_connection(struct cli *cli, struct named_port *port) {
    int result = iso_connection_status(cli->client);
    if (result == ISO_E_DENIED)
        return fail_lost(cli, port, NULL, result, iso_last_error(cli->client));
    if (result)
        warn_disconnected(port, iso_last_error(cli->client));
    return 0;
}

int named_port_receive(struct cli *cli, struct named_port *port, iso_message **message) {
    int result = iso_receive(cli->client, 0, message);
    if (result && result != ISO_E_TIMEOUT)
        return cli_check(cli, result);
    const iso_gap *gap = result ? NULL : iso_message_gap(*message);
    uint64_t missed = result || port->misses_have_lines ? 0 : iso_message_missed(*message);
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
