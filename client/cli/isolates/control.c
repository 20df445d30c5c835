/* The commands that control an isolate: pause, resume, ping, stop, kill and start. */
#include "client/cli/base/arguments.h"
#include "client/cli/base/clock.h"
#include "proto/writer.h"

struct isolate_target {
    iso_isolate isolate;
    iso_port exit_port, ping_port;
};

enum outcome { ANSWERED, EXITED, TIMED_OUT };

/* Finds the isolate that the argument names. */
static int find_isolate(struct cli *cli, iso_isolate *isolate) {
    iso_address address;
    int status = arguments_address(cli, cli->arguments[0], &address);
    if (status || (status = cli_connect(cli)))
        return status;
    return cli_check(cli, address.name ? iso_isolate_by_name(cli->client, address.name, isolate)
                                       : iso_isolate_by_id(cli->client, address.port, isolate));
}

/* This also listens for the isolate's exit, so that an exit ends any later wait. */
static int find_target(struct cli *cli, struct isolate_target *target) {
    *target = (struct isolate_target){0};
    int status = find_isolate(cli, &target->isolate);
    if (status)
        return status;
    int result = iso_open_labelled(cli->client, "exit", &target->exit_port);
    if (!result)
        result = iso_add_exit_listener(cli->client, &target->isolate, target->exit_port, NULL, 0);
    return cli_check(cli, result);
}

static int await_outcome(struct cli *cli, const struct isolate_target *target, int timeout,
                         enum outcome *outcome) {
    scoped_message message = NULL;
    int result = iso_receive(cli->client, timeout, &message);
    *outcome = result < 0 ? TIMED_OUT : iso_message_port(message) == target->exit_port ? EXITED : ANSWERED;
    return result == ISO_E_TIMEOUT ? 0 : cli_check(cli, result);
}

static int ping_target(struct cli *cli, struct isolate_target *target, enum outcome *outcome) {
    iso_client *client = cli->client;
    int timeout = arguments_timeout(cli, OPTION_TIMEOUT, iso_connection(client)->call_timeout_ms);
    int result = iso_open_labelled(client, "ping", &target->ping_port);
    if (!result)
        result = iso_ping(client, &target->isolate, target->ping_port, NULL, 0, ISO_IMMEDIATE);
    *outcome = TIMED_OUT;
    return result < 0 ? cli_check(cli, result) : await_outcome(cli, target, timeout, outcome);
}

/* Checks the result of a control request, then waits until the request has taken effect. Immediate requests
 * are handled in order, so the answer to a ping proves that. */
static int confirm(struct cli *cli, struct isolate_target *target, int request_result) {
    enum outcome outcome;
    int status = cli_check(cli, request_result);
    if (status || (status = ping_target(cli, target, &outcome)) || outcome != TIMED_OUT)
        return status;
    return cli_fail(cli, ISO_E_TIMEOUT,
                    "isolate %s has not acted on the request yet; wait for it, or use isoport kill",
                    cli->arguments[0]);
}

static int run_pause(struct cli *cli) {
    struct isolate_target target;
    int status = find_target(cli, &target);
    if (status)
        return status;
    /* Always the same token, so that pausing twice is pausing once. */
    return confirm(cli, &target,
                   iso_pause(cli->client, &target.isolate, target.isolate.pause_capability, NULL));
}

static int run_resume(struct cli *cli) {
    struct isolate_target target;
    int status = find_target(cli, &target);
    return status ? status : confirm(cli, &target, iso_resume(cli->client, &target.isolate, 0));
}

static int run_ping(struct cli *cli) {
    const char *name = cli->arguments[0];
    struct isolate_target target;
    enum outcome outcome;
    int status = find_target(cli, &target);
    uint64_t start = clock_microseconds();
    if (status || (status = ping_target(cli, &target, &outcome)))
        return status;
    if (outcome == EXITED)
        return cli_fail(cli, ISO_E_CLOSED, "isolate %s ended before it answered", name);
    if (outcome == TIMED_OUT)
        return cli_fail(cli, ISO_E_TIMEOUT,
                        "isolate %s did not answer in time; give a longer --timeout, or use isoport kill",
                        name);
    return cli_print(cli, "answered in %.2f ms", (double)(clock_microseconds() - start) / 1000);
}

static int fail_still_stopping(struct cli *cli) {
    return cli_fail(cli, ISO_E_TIMEOUT, "isolate %s is still stopping; wait for it, or use isoport kill",
                    cli->arguments[0]);
}

static int await_exit(struct cli *cli, const struct isolate_target *target, int request_result) {
    enum outcome outcome;
    int timeout = arguments_timeout(cli, OPTION_TIMEOUT, ISO_FOREVER);
    int status = cli_check(cli, request_result);
    if (status || (status = await_outcome(cli, target, timeout, &outcome)) || outcome == EXITED)
        return status;
    return fail_still_stopping(cli);
}

/* Requests a method whose only param is the isolate. The library's result goes to `*result`, unchecked. */
static int request_supervisor(struct cli *cli, const char *method, iso_address address, int *result) {
    scoped_buffer params = {0};
    write_map(&params, 1);
    arguments_write_address(&params, address);
    int status = params.failed ? cli_fail_no_memory(cli) : cli_connect(cli);
    int timeout = arguments_timeout(cli, OPTION_TIMEOUT, ISO_FOREVER);
    *result = status ? 0 : iso_request(cli->client, method, params.data, params.size, timeout, NULL);
    return status;
}

/* Tries the supervisor first. The name of a configured isolate stands for all of its instances, and must be
 * marked as stopped even if no instance is running. */
static int run_stop(struct cli *cli) {
    iso_address address;
    int result = ISO_E_NOT_FOUND;
    int status = arguments_address(cli, cli->arguments[0], &address);
    if (status || (address.name && (status = request_supervisor(cli, "stop", address, &result))))
        return status;
    if (result != ISO_E_NOT_FOUND)
        return result == ISO_E_TIMEOUT ? fail_still_stopping(cli) : cli_check(cli, result);
    struct isolate_target target;
    status = find_target(cli, &target);
    return status ? status : await_exit(cli, &target, iso_stop(cli->client, &target.isolate));
}

static int run_start(struct cli *cli) {
    iso_address address;
    int result;
    int status = arguments_address(cli, cli->arguments[0], &address);
    if (status || (status = request_supervisor(cli, "start", address, &result)))
        return status;
    return cli_check(cli, result);
}

/* This goes by the id or the name, since a root that has ended has no handle. */
static int kill_with_descendants(struct cli *cli) {
    iso_address address;
    int status = arguments_address(cli, cli->arguments[0], &address);
    if (status)
        return status;
    scoped_buffer params = {0};
    write_map(&params, 2);
    arguments_write_address(&params, address);
    write_text(&params, "descendants");
    write_bool(&params, true);
    return cli_request(cli, "kill", &params, ISO_FOREVER, NULL);
}

/* The isolate is gone when an immediate kill has been answered. So this needs no port, for which the daemon
 * may have no memory. */
static int run_kill(struct cli *cli) {
    if (cli->options[OPTION_DESCENDANTS].text)
        return kill_with_descendants(cli);
    iso_isolate isolate;
    int status = find_isolate(cli, &isolate);
    return status ? status : cli_check(cli, iso_kill(cli->client, &isolate, ISO_IMMEDIATE));
}

#define TAKES_AN_ISOLATE .arguments = "ISOLATE", .min_args = 1, .max_args = 1, .listing = "isolates"

const struct subcommand pause_command = {
    .name = "pause",
    TAKES_AN_ISOLATE,
    .summary = "Keep an isolate from starting events",
    .details = "ISOLATE is a name or an id. Its running event finishes, and messages wait in its mailbox.",
    .run = run_pause,
};

const struct subcommand resume_command = {
    .name = "resume",
    TAKES_AN_ISOLATE,
    .summary = "Let a paused isolate go on",
    .details = "ISOLATE is a name or an id. Every pause is lifted, whoever asked for it.",
    .run = run_resume,
};

const struct subcommand ping_command = {
    .name = "ping",
    TAKES_AN_ISOLATE,
    .summary = "Check that an isolate answers",
    .details = "ISOLATE is a name or an id. It answers even while it is paused or busy.",
    .options = {{OPTION_TIMEOUT, "How long to wait (default: the daemon's call_timeout)"}},
    .run = run_ping,
};

const struct subcommand stop_command = {
    .name = "stop",
    TAKES_AN_ISOLATE,
    .summary = "Let an isolate or a program finish its work and exit",
    .details =
        "ISOLATE is a name or an id. It refuses new messages, finishes its backlog and runs its stop hook.\n"
        "The command returns when it is gone. A paused isolate needs isoport resume too.\n"
        "The name of a configured isolate stops all of its instances, until isoport start.\n"
        "So does that of a program, which gets SIGTERM, and SIGKILL after the limit stop_timeout.",
    .options = {{OPTION_TIMEOUT, "How long to wait; it goes on stopping afterwards (default: forever)"}},
    .run = run_stop,
};

const struct subcommand kill_command = {
    .name = "kill",
    TAKES_AN_ISOLATE,
    .summary = "End an isolate at once",
    .details = "ISOLATE is a name or an id. The command returns when it is gone.\n"
               "For a configured isolate this is a failure, so its restart policy applies.",
    .options = {{OPTION_DESCENDANTS, "Also end every isolate that descends from it"}},
    .run = run_kill,
};

const struct subcommand start_command = {
    .name = "start",
    TAKES_AN_ISOLATE,
    .summary = "Start a configured isolate or program that is stopped or has failed",
    .details = "The command returns when every instance has started, or fails with the cause.\n"
               "A program has started once it has registered the names that it provides.",
    .options = {{OPTION_TIMEOUT, "How long to wait; it goes on starting afterwards (default: forever)"}},
    .run = run_start,
};
