/* pause, resume, ping, stop, kill and start. */
#include "client/cli/control.h"

#include "client/cli/clock.h"
#include "proto/writer.h"

struct target {
    iso_isolate isolate;
    iso_port exit_port, ping_port;
};

enum outcome { ANSWERED, GONE, SILENT };

/* Finds the isolate, and listens for its exit, so that no wait for it outlasts it. */
static int find_target(struct session *session, struct target *target) {
    iso_address which;
    int status = arguments_address(session, session->arguments[0], &which);
    if (status || (status = session_connect(session)))
        return status;
    iso_client *client = session->client;
    *target = (struct target){0};
    int result = which.name ? iso_isolate_by_name(client, which.name, &target->isolate)
                            : iso_isolate_by_id(client, which.port, &target->isolate);
    if (!result && !(result = iso_open_labelled(client, "exit", &target->exit_port)))
        result = iso_add_exit_listener(client, &target->isolate, target->exit_port, NULL, 0);
    return session_check(session, result);
}

static int await_outcome(struct session *session, const struct target *target, int timeout,
                         enum outcome *outcome) {
    scoped_message message = NULL;
    int result = iso_receive(session->client, timeout, &message);
    *outcome = result < 0 ? SILENT : iso_message_port(message) == target->exit_port ? GONE : ANSWERED;
    return result == ISO_E_TIMEOUT ? 0 : session_check(session, result);
}

static int ping_target(struct session *session, struct target *target, enum outcome *outcome) {
    iso_client *client = session->client;
    int timeout = arguments_timeout(session, OPTION_TIMEOUT, iso_connection(client)->call_timeout_ms);
    int result = iso_open_labelled(client, "ping", &target->ping_port);
    if (!result)
        result = iso_ping(client, &target->isolate, target->ping_port, NULL, 0, ISO_IMMEDIATE);
    *outcome = SILENT;
    return result < 0 ? session_check(session, result) : await_outcome(session, target, timeout, outcome);
}

/* Immediate requests are handled in order, so an answered ping shows that the one before it is in force. */
static int confirm(struct session *session, struct target *target, int request_result) {
    enum outcome outcome;
    int status = session_check(session, request_result);
    if (status || (status = ping_target(session, target, &outcome)) || outcome != SILENT)
        return status;
    return session_fail(session, ISO_E_TIMEOUT,
                        "isolate %s has not acted on the request yet; wait for it, or use isoport kill",
                        session->arguments[0]);
}

static int run_pause(struct session *session) {
    struct target target;
    int status = find_target(session, &target);
    if (status)
        return status;
    /* Always the same token, so that pausing twice is pausing once. */
    return confirm(session, &target,
                   iso_pause(session->client, &target.isolate, target.isolate.pause_capability, NULL));
}

static int run_resume(struct session *session) {
    struct target target;
    int status = find_target(session, &target);
    return status ? status : confirm(session, &target, iso_resume(session->client, &target.isolate, 0));
}

static int run_ping(struct session *session) {
    const char *name = session->arguments[0];
    struct target target;
    enum outcome outcome;
    int status = find_target(session, &target);
    uint64_t start = clock_microseconds();
    if (status || (status = ping_target(session, &target, &outcome)))
        return status;
    if (outcome == GONE)
        return session_fail(session, ISO_E_CLOSED, "isolate %s ended before it answered", name);
    if (outcome == SILENT)
        return session_fail(session, ISO_E_TIMEOUT,
                            "isolate %s did not answer in time; give a longer --timeout, or use isoport kill",
                            name);
    return session_print(session, "answered in %.2f ms", (double)(clock_microseconds() - start) / 1000);
}

static int fail_still_stopping(struct session *session) {
    return session_fail(session, ISO_E_TIMEOUT,
                        "isolate %s is still stopping; wait for it, or use isoport kill",
                        session->arguments[0]);
}

static int await_exit(struct session *session, const struct target *target, int request_result) {
    enum outcome outcome;
    int timeout = arguments_timeout(session, OPTION_TIMEOUT, ISO_FOREVER);
    int status = session_check(session, request_result);
    if (status || (status = await_outcome(session, target, timeout, &outcome)) || outcome == GONE)
        return status;
    return fail_still_stopping(session);
}

void control_begin_params(struct buffer *params, iso_address which, size_t more) {
    write_map(params, 1 + more);
    write_text(params, which.name ? "name" : "id");
    if (which.name)
        write_text(params, which.name);
    else
        write_uint(params, which.port);
}

/* Sends a method whose only param is the isolate, and leaves the library's result in `result`. */
static int ask_supervisor(struct session *session, const char *method, iso_address which, int *result) {
    scoped_buffer params = {0};
    control_begin_params(&params, which, 0);
    int status = params.failed ? session_fail_no_memory(session) : session_connect(session);
    int timeout = arguments_timeout(session, OPTION_TIMEOUT, ISO_FOREVER);
    *result = status ? 0 : iso_request(session->client, method, params.data, params.size, timeout, NULL);
    return status;
}

/* A configured name stands for all of its instances, and has to be held down even if none is running. */
static int run_stop(struct session *session) {
    iso_address which;
    int result = ISO_E_NOT_FOUND;
    int status = arguments_address(session, session->arguments[0], &which);
    if (status || (which.name && (status = ask_supervisor(session, "stop", which, &result))))
        return status;
    if (result != ISO_E_NOT_FOUND)
        return result == ISO_E_TIMEOUT ? fail_still_stopping(session) : session_check(session, result);
    struct target target;
    status = find_target(session, &target);
    return status ? status : await_exit(session, &target, iso_stop(session->client, &target.isolate));
}

static int run_start(struct session *session) {
    iso_address which;
    int result;
    int status = arguments_address(session, session->arguments[0], &which);
    if (status || (status = ask_supervisor(session, "start", which, &result)))
        return status;
    return session_check(session, result);
}

static int run_kill(struct session *session) {
    struct target target;
    int status = find_target(session, &target);
    return status ? status
                  : await_exit(session, &target, iso_kill(session->client, &target.isolate, ISO_IMMEDIATE));
}

#define TAKES_AN_ISOLATE .arguments = "ISOLATE", .fewest = 1, .most = 1, .listing = "isolates"

const struct command pause_command = {
    .name = "pause",
    TAKES_AN_ISOLATE,
    .summary = "Keep an isolate from starting events",
    .details = "ISOLATE is a name or an id. Its running event finishes, and messages wait in its mailbox.",
    .run = run_pause,
};

const struct command resume_command = {
    .name = "resume",
    TAKES_AN_ISOLATE,
    .summary = "Let a paused isolate go on",
    .details = "ISOLATE is a name or an id. Every pause is lifted, whoever asked for it.",
    .run = run_resume,
};

const struct command ping_command = {
    .name = "ping",
    TAKES_AN_ISOLATE,
    .summary = "Check that an isolate answers",
    .details = "ISOLATE is a name or an id. It answers even while it is paused or busy.",
    .options = {{OPTION_TIMEOUT, "How long to wait (default: the daemon's call_timeout)"}},
    .run = run_ping,
};

const struct command stop_command = {
    .name = "stop",
    TAKES_AN_ISOLATE,
    .summary = "Let an isolate finish its work and exit",
    .details =
        "ISOLATE is a name or an id. It refuses new messages, finishes its backlog and runs its stop hook.\n"
        "The command returns when it is gone. A paused isolate needs isoport resume too.\n"
        "The name of a configured isolate stops all of its instances, until isoport start.",
    .options = {{OPTION_TIMEOUT, "How long to wait; it goes on stopping afterwards (default: forever)"}},
    .run = run_stop,
};

const struct command kill_command = {
    .name = "kill",
    TAKES_AN_ISOLATE,
    .summary = "End an isolate at once",
    .details = "ISOLATE is a name or an id. The command returns when it is gone.\n"
               "For a configured isolate this is a failure, so its restart policy applies.",
    .run = run_kill,
};

const struct command start_command = {
    .name = "start",
    TAKES_AN_ISOLATE,
    .summary = "Start a configured isolate that is stopped or has failed",
    .details = "The command returns when every instance has started, or fails with the cause.",
    .options = {{OPTION_TIMEOUT, "How long to wait; it goes on starting afterwards (default: forever)"}},
    .run = run_start,
};
