#include "client/cli/base/cli.h"
#include "client/cli/base/decode.h"

static int run_metrics(struct cli *cli) {
    scoped_message result = NULL;
    int status = cli_request(cli, "metrics", ISO_DEFAULT, &result);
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
