/* The commands enqueue and job. */
#include "client/cli/base/arguments.h"
#include "client/cli/base/input.h"
#include "proto/units.h"
#include "proto/writer.h"

#include <inttypes.h>

enum { RETRY_PAUSE_MS = 100 }; /* so that a node that goes on answering `closed` causes no busy loop */

/* Requests a method that waits for a job to end, and is safe to repeat. A job outlives the daemon, so if the
 * daemon is stopping or the connection is lost, this waits for the next daemon and asks that. */
static int request_across_restarts(struct cli *cli, const char *method, const struct buffer *params,
                                   iso_message **result) {
    int status = params->failed ? cli_fail_no_memory(cli) : cli_connect(cli);
    while (!status) {
        int code = iso_request(cli->client, method, params->data, params->size, ISO_FOREVER, result);
        if (code != ISO_E_DISCONNECTED && code != ISO_E_CLOSED)
            return cli_check(cli, code);
        print_warning("disconnected: %s; connecting again", iso_last_error(cli->client));
        iso_disconnect(cli->client);
        cli->client = NULL;
        poll(NULL, 0, RETRY_PAUSE_MS);
        cli->daemon_wait_ms = ISO_FOREVER;
        status = cli_connect(cli);
    }
    return status;
}

/* ---- enqueue ---- */

/* Prints the result of a job that has ended, or fails with its error. */
static int print_outcome(struct cli *cli, struct reader job) {
    struct token state = map_get(job, "state"), error = map_get(job, "error");
    uint64_t id = map_get(job, "id").uint, attempts = map_get(job, "attempts").uint;
    if (token_equals(&state, "cancelled"))
        return cli_fail(cli, ISO_E_FAILED, "job %" PRIu64 " was cancelled", id);
    if (!token_equals(&state, "done"))
        return cli_fail(cli, ISO_E_FAILED, "job %" PRIu64 " failed after %" PRIu64 " attempt%s: %.*s", id,
                        attempts, plural(attempts), error.type == TOKEN_STR ? (int)error.size : 0,
                        error.type == TOKEN_STR ? (const char *)error.bytes : "");
    struct reader result = map_find(job, "result");
    int status = cli_append_json(cli, result.at ? result : reader_of("\xc0", 1)); /* nil */
    return status ? status : cli_end_line(cli);
}

/* This is one request, so that it gets the result even from a queue that keeps none. */
static int enqueue_and_await(struct cli *cli, const struct buffer *message) {
    const char *key = cli->options[OPTION_KEY].text;
    scoped_buffer params = {0};
    write_map(&params, 5);
    put_text(&params, "name", cli->arguments[0]);
    put_text(&params, "key", key);
    put_number(&params, "delay_ms", cli->options[OPTION_DELAY].number);
    write_text(&params, "wait");
    write_bool(&params, true);
    write_text(&params, "message");
    buffer_append(&params, message->data, message->size);
    scoped_message job = NULL;
    int status = key ? request_across_restarts(cli, "enqueue", &params, &job)
                     : cli_request(cli, "enqueue", &params, ISO_FOREVER, &job);
    return status ? status : print_outcome(cli, message_reader(job));
}

static int enqueue_and_print_id(struct cli *cli, const struct buffer *message) {
    iso_enqueue_options options = ISO_ENQUEUE_OPTIONS_INIT;
    options.key = cli->options[OPTION_KEY].text;
    options.delay_ms = cli->options[OPTION_DELAY].number;
    iso_job job;
    int status = cli_check(
        cli, iso_enqueue(cli->client, cli->arguments[0], message->data, message->size, &options, &job));
    return status ? status : cli_print(cli, "%" PRIu64, job);
}

static int run_enqueue(struct cli *cli) {
    scoped_buffer message = {0};
    int status = input_from_argument(cli, cli->arguments[1], &message);
    if (status || (status = cli_connect(cli)))
        return status;
    status = cli->options[OPTION_AWAIT].text ? enqueue_and_await(cli, &message)
                                             : enqueue_and_print_id(cli, &message);
    if (cli->error_code == ISO_E_DISCONNECTED || cli->error_code == ISO_E_TIMEOUT)
        append_format(&cli->error, " (the job may have been added; %s)",
                      cli->options[OPTION_KEY].text ? "repeat the command, which its key makes safe"
                                                    : "only an enqueue with --key is safe to repeat");
    return status;
}

const struct subcommand enqueue_command = {
    .name = "enqueue",
    .arguments = "NAME JSON|-",
    .min_args = 2,
    .max_args = 2,
    .listing = "queues",
    .summary = "Add a job to a queue, and print its id",
    .details =
        "It returns once the job is on disk. With -, the job is the one JSON value on standard input.\n"
        "Ending the command while it waits does not cancel the job.",
    .options = {{OPTION_KEY, "A repeat with the same key adds no job, and stands for the first"},
                {OPTION_DELAY, "Start the job no sooner than this"},
                {OPTION_AWAIT, "Wait until the job ends, and print its result or fail with its error"}},
    .run = run_enqueue,
};

/* ---- job ---- */

/* Each option of `job`, and the method that it requests. */
static const struct job_action {
    enum option option;
    const char *method;
} actions[] = {
    {OPTION_NONE, "job"},        {OPTION_AWAIT, "job"},         {OPTION_CANCEL, "job_cancel"},
    {OPTION_RETRY, "job_retry"}, {OPTION_DELETE, "job_delete"},
};

static int choose_action(struct cli *cli, const struct job_action **chosen) {
    *chosen = actions;
    for (size_t index = 1; index < sizeof actions / sizeof *actions; index++) {
        if (!cli->options[actions[index].option].text)
            continue;
        if (*chosen != actions)
            return cli_fail_usage(cli, "give only one of --await, --cancel, --retry and --delete");
        *chosen = &actions[index];
    }
    return 0;
}

static int run_job(struct cli *cli) {
    const struct job_action *action;
    iso_address id;
    int status = choose_action(cli, &action);
    if (status || (status = arguments_address(cli, cli->arguments[0], &id)))
        return status;
    if (id.name)
        return cli_fail_usage(cli, "\"%s\" is not a job's id; isoport jobs NAME lists a queue's jobs",
                              id.name);
    bool waits = action->option == OPTION_AWAIT;
    scoped_buffer params = {0};
    write_map(&params, 1 + waits);
    arguments_write_address(&params, id);
    if (waits) {
        write_text(&params, "wait_ms");
        write_int(&params, ISO_FOREVER);
    }
    scoped_message job = NULL;
    status = waits ? request_across_restarts(cli, action->method, &params, &job)
                   : cli_request(cli, action->method, &params, ISO_FOREVER, &job);
    return status || strcmp(action->method, "job") != 0 ? status : cli_print_message(cli, job);
}

const struct subcommand job_command = {
    .name = "job",
    .arguments = "ID",
    .min_args = 1,
    .max_args = 1,
    .summary = "Describe, cancel, retry or delete a job",
    .details =
        "The description is one JSON object, with id, state, attempts, and progress, result or error.\n"
        "state is waiting, running, done, failed or cancelled. The exit status is 0 for any of them.",
    .options = {{OPTION_AWAIT, "First wait until the job is done, has failed or is cancelled"},
                {OPTION_CANCEL, "Cancel a job that has not ended"},
                {OPTION_RETRY, "Run a failed job again"},
                {OPTION_DELETE, "Remove the job"},
                {OPTION_JSON, "Changes nothing: the output is always JSON"}},
    .run = run_job,
};
