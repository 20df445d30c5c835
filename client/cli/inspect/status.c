/* The commands status and metrics. */
#include "client/cli/base/cli.h"

static int run_status(struct cli *cli) {
    scoped_message result = NULL;
    int status = cli_request(cli, "status", NULL, ISO_DEFAULT, &result);
    return status ? status : cli_print_message(cli, result);
}

const struct subcommand status_command = {
    .name = "status",
    .arguments = "",
    .summary = "Print the daemon's counts and limits",
    .details = "The output is one JSON object. Sizes are in bytes, and times in milliseconds.",
    .options = {{OPTION_JSON, "Changes nothing: the output is always JSON"}},
    .run = run_status,
};

static int run_metrics(struct cli *cli) {
    scoped_message result = NULL;
    int status = cli_request(cli, "metrics", NULL, ISO_DEFAULT, &result);
    if (status)
        return status;
    struct reader reader = message_reader(result);
    struct token text;
    if (!reader_expect(&reader, &text, TOKEN_STR))
        return cli_fail(cli, ISO_E_FAILED, "the daemon's metrics are no text");
    buffer_append(&cli->output, text.bytes, text.size);
    return 0;
}

const struct subcommand metrics_command = {
    .name = "metrics",
    .arguments = "",
    .summary = "Print the daemon's counts for Prometheus",
    .details = "Every name starts with isoport_. Only configured isolates have labels of their own.",
    .run = run_metrics,
};
