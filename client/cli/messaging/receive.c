/* The commands lookup and watch. */
#include "client/cli/base/arguments.h"
#include "client/cli/base/clock.h"

#include <inttypes.h>

static int64_t milliseconds_since(uint64_t began) {
    return (int64_t)((clock_microseconds() - began) / 1000);
}

/* Returns what is left of `wait_ms`. Elapsed time is rounded down to 100 ms, so that after a quick connect a
 * timeout error quotes the time that the user typed. An expired wait gives 1, since 0 means "do not wait". */
static int wait_left(int wait_ms, uint64_t began) {
    int64_t left = wait_ms - milliseconds_since(began) / 100 * 100;
    return wait_ms <= 0 ? wait_ms : left > 0 ? (int)left : 1;
}

/* The time of --wait is a total for the daemon to start or restart, and for the name to be registered. */
static int run_lookup(struct cli *cli) {
    int wait_ms = arguments_timeout(cli, OPTION_WAIT, 0);
    for (uint64_t began = clock_microseconds();;) {
        cli->daemon_wait_ms = wait_left(wait_ms, began);
        int status = cli_connect(cli);
        if (status)
            return status;
        iso_port port;
        int left_ms = wait_left(wait_ms, began);
        int result = iso_lookup(cli->client, cli->arguments[0], left_ms, &port);
        if (!result)
            return cli_print(cli, "%" PRIu64, port);
        bool has_time = wait_ms == ISO_FOREVER || milliseconds_since(began) < wait_ms;
        if (result != ISO_E_DISCONNECTED || !has_time)
            return cli_check(cli, result);
        iso_disconnect(cli->client);
        cli->client = NULL;
    }
}

const struct subcommand lookup_command = {
    .name = "lookup",
    .arguments = "NAME",
    .min_args = 1,
    .max_args = 1,
    .listing = "names",
    .summary = "Print the id of the port that holds a name",
    .details = "Without --wait, it fails at once if there is no daemon, or if nobody holds the name.",
    .options = {{OPTION_WAIT, "How long to wait for the daemon and the name, such as 2s or forever"}},
    .run = run_lookup,
};

static int run_watch(struct cli *cli) {
    iso_address watched;
    int status = arguments_address(cli, cli->arguments[0], &watched);
    if (status || (status = cli_connect(cli)))
        return status;
    iso_client *client = cli->client;
    iso_port listener;
    int result = watched.name ? iso_lookup(client, watched.name, 0, &watched.port) : 0;
    if (!result && !(result = iso_open_labelled(client, "watch", &listener)))
        result = iso_watch(client, watched.port, listener);
    scoped_message notice = NULL;
    if ((status = cli_check(cli, result)) || (status = cli_receive(cli, &notice)))
        return status;
    return cli_print_message(cli, notice);
}

const struct subcommand watch_command = {
    .name = "watch",
    .arguments = "TO",
    .min_args = 1,
    .max_args = 1,
    .listing = "names",
    .summary = "Wait until a port closes",
    .details = "TO is a name or a port id. It prints the notice, which gives the reason.\n"
               "For a name that the configuration provides, it waits until the last holder ends.",
    .run = run_watch,
};
