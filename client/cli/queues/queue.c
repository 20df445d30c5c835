/* The command queue, which creates and deletes queues. */
#include "client/cli/base/arguments.h"
#include "client/cli/base/pattern_hints.h"
#include "proto/writer.h"

/* The options of `queue create`, and the param that each sets. The daemon has the defaults. */
static const struct setting {
    enum option option;
    const char *param;
} settings[] = {
    {OPTION_ATTEMPTS, "attempts"}, {OPTION_BACKOFF, "backoff_ms"}, {OPTION_TIMEOUT, "timeout_ms"},
    {OPTION_ORDERED, "ordered"},   {OPTION_MAX_SIZE, "max_size"},  {OPTION_KEEP, "keep_ms"},
    {OPTION_CAPTURE, "capture"},
};
enum { SETTING_COUNT = sizeof settings / sizeof *settings };

static void write_texts(struct buffer *params, const struct option_value *value) {
    write_array(params, value->count);
    for (size_t index = 0; index < value->count; index++)
        write_text(params, value->texts[index]);
}

static void write_setting(struct buffer *params, enum option option, const struct option_value *value) {
    bool is_forever = value->number == UINT64_MAX;
    if (!value->text)
        write_nil(params);
    else if (option == OPTION_CAPTURE)
        write_texts(params, value);
    else if (option == OPTION_ORDERED)
        write_bool(params, true);
    else if (option == OPTION_ATTEMPTS && is_forever)
        write_text(params, "forever");
    else
        write_uint(params, is_forever ? 0 : value->number); /* a timeout of 0 is none */
}

static int refuse_option(struct cli *cli, enum option option) {
    return cli_fail_usage(cli, "queue %s has no option %s; see isoport queue --help", cli->arguments[0],
                          arguments_option_name(option));
}

static int create_queue(struct cli *cli, const char *name) {
    if (cli->options[OPTION_FORCE].text)
        return refuse_option(cli, OPTION_FORCE);
    print_pattern_hints(cli->options[OPTION_CAPTURE].texts, cli->options[OPTION_CAPTURE].count);
    scoped_buffer params = {0};
    write_map(&params, 1 + SETTING_COUNT);
    put_text(&params, "name", name);
    for (const struct setting *setting = settings; setting < settings + SETTING_COUNT; setting++) {
        write_text(&params, setting->param);
        write_setting(&params, setting->option, &cli->options[setting->option]);
    }
    int status = cli_request(cli, "queue_create", &params, ISO_FOREVER, NULL);
    return cli->error_code == ISO_E_INVALID ? STATUS_USAGE : status;
}

static int delete_queue(struct cli *cli, const char *name) {
    for (const struct setting *setting = settings; setting < settings + SETTING_COUNT; setting++)
        if (cli->options[setting->option].text)
            return refuse_option(cli, setting->option);
    scoped_buffer params = {0};
    write_map(&params, 2);
    put_text(&params, "name", name);
    write_text(&params, "force");
    write_bool(&params, cli->options[OPTION_FORCE].text);
    return cli_request(cli, "queue_delete", &params, ISO_FOREVER, NULL);
}

static int run_queue(struct cli *cli) {
    const char *action = cli->arguments[0], *name = cli->arguments[1];
    if (strcmp(action, "create") == 0)
        return create_queue(cli, name);
    if (strcmp(action, "delete") == 0)
        return delete_queue(cli, name);
    return cli_fail_usage(cli, "unknown action %s; usage: isoport queue %s", action, cli->command->arguments);
}

const struct subcommand queue_command = {
    .name = "queue",
    .arguments = "create|delete NAME",
    .min_args = 2,
    .max_args = 2,
    .listing = "queues",
    .summary = "Create or delete a durable queue",
    .details = "A queue keeps its jobs on disk until a worker, such as serve --pool, has completed them.\n"
               "Creating it again with the same settings succeeds. All options but --force are for create.",
    .options = {{OPTION_ATTEMPTS, "A job has failed after this many attempts, or forever (default: 5)"},
                {OPTION_BACKOFF, "The wait after a first failure, which doubles up to 5m (default: 1s)"},
                {OPTION_TIMEOUT, "An attempt that runs longer fails (default: off)"},
                {OPTION_ORDERED, "Run one job at a time, and let none overtake a job that is retried"},
                {OPTION_MAX_SIZE, "Refuse new jobs past this size (default: 1GiB)"},
                {OPTION_KEEP, "How long a job's result and key are kept (default: 24h)"},
                {OPTION_CAPTURE, "Make a job of each publish to a name that matches; may be repeated"},
                {OPTION_FORCE, "Delete the queue even if it has jobs"}},
    .run = run_queue,
};
