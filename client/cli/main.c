/* The isoport command: parses the command line, and runs one subcommand. */
#include "client/cli/base/arguments.h"
#include "client/cli/base/signals.h"

#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

extern const struct subcommand post_command, call_command, listen_command, serve_command, lookup_command,
    watch_command, run_command, spawn_command, pause_command, resume_command, ping_command, stop_command,
    kill_command, start_command, reload_command, ports_command, names_command, isolates_command,
    clients_command, status_command, inspect_command, top_command, trace_command, events_command,
    graph_command, metrics_command, nodes_command;
extern const struct subcommand queue_command, queues_command, enqueue_command, jobs_command, job_command,
    backup_command;
extern const struct subcommand publish_command, subscribe_command, retained_command;
extern const struct subcommand describe_command;
extern const struct subcommand store_command, stores_command, programs_command;

/* In the order in which --help lists them. */
static const struct subcommand *const commands[] = {
    &post_command,
    &call_command,
    &describe_command,
    &listen_command,
    &serve_command,
    &lookup_command,
    &watch_command,
    &publish_command,
    &subscribe_command,
    &retained_command,
    &queue_command,
    &queues_command,
    &enqueue_command,
    &jobs_command,
    &job_command,
    &store_command,
    &stores_command,
    &backup_command,
    &run_command,
    &spawn_command,
    &pause_command,
    &resume_command,
    &ping_command,
    &stop_command,
    &kill_command,
    &start_command,
    &reload_command,
    &ports_command,
    &names_command,
    &isolates_command,
    &programs_command,
    &clients_command,
    &status_command,
    &inspect_command,
    &top_command,
    &trace_command,
    &events_command,
    &graph_command,
    &metrics_command,
    &nodes_command,
    NULL,
};

/* Opens /dev/null on each closed standard descriptor. Otherwise the socket would take that number, and output
 * would go to the daemon. It is opened in the wrong direction, so that reads or writes still fail. */
static int reserve_standard_descriptors(struct cli *cli) {
    for (int stream = STDIN_FILENO; stream <= STDERR_FILENO; stream++)
        if (fcntl(stream, F_GETFD) < 0 && open("/dev/null", stream == STDIN_FILENO ? O_WRONLY : O_RDONLY) < 0)
            return cli_fail(cli, ISO_E_FAILED, "descriptor %d is closed; redirect it instead", stream);
    return 0;
}

static const char *shift_argument(struct cli *cli) {
    if (!cli->argument_count)
        return NULL;
    cli->argument_count--;
    return *cli->arguments++;
}

static const struct subcommand *find_command(const char *name) {
    const struct subcommand *const *found = commands;
    while (*found && (!name || strcmp((*found)->name, name) != 0))
        found++;
    return *found;
}

static int dispatch(struct cli *cli) {
    const char *name = shift_argument(cli);
    bool help = cli->options[OPTION_HELP].text;
    if (name && strcmp(name, "help") == 0) {
        help = true;
        name = shift_argument(cli);
    }
    const struct subcommand *command = find_command(name);
    if (name && !command)
        return cli_fail_usage(cli, "unknown command %s; isoport --help lists them", name);
    if (help)
        return arguments_print_help(cli, command, commands);
    if (cli->options[OPTION_VERSION].text)
        return cli_print(cli, "isoport %s", iso_version());
    if (!command)
        return cli_fail_usage(cli, "no command given; isoport --help lists them");
    cli->command = command;
    int status = arguments_check(cli, command);
    if (!status && (status = command->run(cli)) && command->listing)
        cli_suggest_listing(cli, command->listing);
    return status;
}

int main(int argc, char **argv) {
    struct cli cli = {0};
    signals_init();
    int status = reserve_standard_descriptors(&cli);
    if (!status && (status = arguments_parse(&cli, argv + (argc > 0))))
        cli.command = find_command(shift_argument(&cli)); /* the form of an error depends on it */
    else if (!status)
        status = dispatch(&cli);
    int flushed = cli_flush(&cli);
    cli_print_error(&cli);
    iso_disconnect(cli.client);
    buffer_deinit(&cli.output);
    for (enum option option = OPTION_NONE; option < OPTION_END; option++)
        free(cli.options[option].texts);
    signals_die_if_interrupted();
    return status ? status : flushed;
}
