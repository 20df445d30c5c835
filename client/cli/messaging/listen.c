/* The command listen. */
#include "client/cli/base/input.h"
#include "client/cli/base/signals.h"
#include "client/cli/messaging/printer.h"

/* This is enough for a batch, and leaves a pool's backlog to other members when the output stalls. */
enum { POOL_CONCURRENCY = 256 };

static int append_message(struct cli *cli, const iso_message *message) {
    return cli_append_json(cli, message_reader(message));
}

static int run_listen(struct cli *cli) {
    const char *reply_json = cli->options[OPTION_REPLY].text;
    scoped_buffer reply = {0};
    cli->connect_flags = ISO_RECONNECT;
    int status = reply_json ? input_from_argument(cli, reply_json, &reply) : 0;
    if (status)
        return status;
    signals_interrupt_on_stop(); /* first, since a pool sends its backlog as soon as the port joins */
    struct named_port port;
    status = named_port_open(cli, &port, "listen", POOL_CONCURRENCY);
    return status ? status : printer_run(cli, &port, append_message, &reply);
}

const struct subcommand listen_command = {
    .name = "listen",
    .arguments = "NAME",
    .min_args = 1,
    .max_args = 1,
    .summary = "Hold a name and print what arrives",
    .details =
        "Each message is one line of JSON. A call is printed too, and fails unless --reply is given.\n"
        "With --pool and the name of a queue, each job is completed once its line is written.\n"
        "If the daemon restarts, it connects again. Gaps and missed messages are told on standard error.",
    .options = {{OPTION_COUNT, "Exit after this many messages, and return the rest"},
                {OPTION_REPLY, "Answer every call with this"},
                {OPTION_POOL, "Share the name with others: each message goes to one"},
                {OPTION_TOPIC, "Subscribe to the name, which may be a pattern: each post goes to all"}},
    .run = run_listen,
};
