#include "client/cli/messaging/job.h"

#include "client/cli/messaging/command_io.h"
#include "client/cli/messaging/named_port.h"
#include "proto/writer.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>

enum {
    OUTPUT_PER_MESSAGE_BYTE = 2, /* JSON is longer than the same value in msgpack */
    VARIABLE_SIZE = 48,
};

static const char *program_of(const struct cli *cli) {
    return cli->arguments[1];
}

/* Sets a variable, or unsets it if `value` is negative. This uses putenv, since setenv leaks each old
 * value. */
static void set_variable(char variable[VARIABLE_SIZE], const char *name, int64_t value) {
    unsetenv(name);
    snprintf(variable, VARIABLE_SIZE, "%s=%" PRId64, name, value);
    if (value >= 0)
        putenv(variable);
}

/* Sets ISOPORT_NAME, or unsets it if the message was sent to the port's id. */
static void export_name(const char *name) {
    static char variable[VARIABLE_SIZE + UINT8_MAX];
    unsetenv("ISOPORT_NAME");
    if (!name)
        return;
    snprintf(variable, sizeof variable, "ISOPORT_NAME=%s", name);
    putenv(variable);
}

static void export_envelope(const iso_message *message) {
    static char retained[VARIABLE_SIZE], published[VARIABLE_SIZE];
    static char uid[VARIABLE_SIZE], pid[VARIABLE_SIZE], job_id[VARIABLE_SIZE], attempt[VARIABLE_SIZE];
    iso_sender sender = iso_message_sender(message);
    set_variable(uid, "ISOPORT_SENDER_UID", sender.uid);
    /* A sender outside the daemon's PID namespace has pid 0, which to `kill` means the caller's own group. */
    set_variable(pid, "ISOPORT_SENDER_PID", sender.pid ? sender.pid : -1);
    iso_job job = iso_message_job(message);
    set_variable(job_id, "ISOPORT_JOB_ID", job ? (int64_t)job : -1);
    set_variable(attempt, "ISOPORT_JOB_ATTEMPT", job ? (int64_t)iso_message_attempt(message) : -1);
    export_name(iso_message_name(message));
    bool is_retained = iso_message_is_retained(message);
    set_variable(retained, "ISOPORT_RETAINED", is_retained ? 1 : -1);
    set_variable(published, "ISOPORT_PUBLISHED_MS",
                 is_retained ? (int64_t)iso_message_published_ms(message) : -1);
}

/* Fails a call with `why`. A post becomes a dead letter, and a job's attempt fails. Since their senders may
 * never learn of that, `why` then also goes to standard error. */
static int report_failure(struct cli *cli, iso_message *message, const char *why) {
    if (!iso_message_is_call(message)) {
        iso_message_fail(message, why);
        print_warning("failed: %s", why);
        return 0;
    }
    if (iso_message_job(message))
        print_warning("failed: job %" PRIu64 ", attempt %" PRIu64 ": %s", iso_message_job(message),
                      iso_message_attempt(message), why);
    int result = iso_reply_error(cli->client, message, why, NULL, 0);
    if (result == ISO_E_TOO_LARGE)
        result = iso_reply_error(cli->client, message, "the command failed", NULL, 0);
    return check_reply_result(cli, result);
}

static void release_message(struct serve_job *job) {
    iso_message_free(job->message);
    job->message = NULL;
}

static bool is_stream(const struct cli *cli, const iso_message *message) {
    return cli->options[OPTION_STREAM].text && iso_message_takes_parts(message);
}

void job_announce(struct cli *cli, const iso_message *message) {
    if (is_stream(cli, message)) /* if the connection is lost, the call counts as cancelled */
        iso_begin_stream(cli->client, message);
}

static int start_command(struct cli *cli, struct serve_job *job) {
    iso_message *message = job->message;
    scoped_buffer line = {0};
    struct fault fault;
    bool has_line = command_input(cli, message, &line);
    export_envelope(message);
    size_t limit = OUTPUT_PER_MESSAGE_BYTE * iso_connection(cli->client)->message_size;
    int error = has_line ? subprocess_start(&job->process, cli->arguments + 1, &line, limit) : ENOMEM;
    job->process.limit_is_per_line = cli->options[OPTION_STREAM].text;
    if (!error)
        return 0;
    fault_format(&fault, ISO_E_FAILED, "cannot start %s: %s", program_of(cli),
                 subprocess_strerror(program_of(cli), error));
    if (iso_message_is_call(message) &&
        !iso_message_job(message)) /* the operator must fix this, so tell both */
        print_warning("failed: %s", fault.text);
    int status = report_failure(cli, message, fault.text);
    release_message(job);
    return status;
}

int job_start(struct cli *cli, struct serve_job *job, iso_message *message) {
    *job = (struct serve_job){.message = message};
    iso_message_set_context(message, job);
    int status = 0;
    if (iso_is_cancelled(cli->client, message))
        iso_message_fail(message, "the call was cancelled");
    else if (cli->options[OPTION_STREAM].text && iso_message_is_call(message) && !is_stream(cli, message))
        status = report_failure(cli, message, "this name answers with a stream, so call it as one");
    else if (is_stream(cli, message) && iso_watch_call(cli->client, message))
        iso_message_fail(message, iso_last_error(cli->client));
    else
        return start_command(cli, job);
    release_message(job);
    return status;
}

/* Returns the process's standard error as a C string, which starts with "..." if it was truncated. */
static const char *errors_as_text(struct subprocess *process) {
    struct buffer *errors = &process->errors;
    errors->size = size_without_trailing_space(errors->data, errors->size);
    for (size_t at = 0; at < errors->size; at++)
        if (!errors->data[at] || (process->errors_truncated && at < strlen("...")))
            errors->data[at] = errors->data[at] ? '.' : '?';
    buffer_append(errors, "", 1);
    return errors->failed ? "" : (const char *)errors->data;
}

static int report_process_failure(struct cli *cli, struct serve_job *job) {
    struct subprocess *process = &job->process;
    int wait_status = job->wait_status;
    char how[160];
    if (process->exceeded_output_limit)
        snprintf(how, sizeof how,
                 "was killed for printing %smore than %zu bytes, twice the daemon's message_size",
                 process->limit_is_per_line ? "a line of " : "", process->output_limit);
    else if (process->output.failed)
        snprintf(how, sizeof how, "printed more than there is memory for");
    else if (WIFSIGNALED(wait_status))
        snprintf(how, sizeof how, "was ended by signal %d (%s)", WTERMSIG(wait_status),
                 strsignal(WTERMSIG(wait_status)));
    else
        snprintf(how, sizeof how, "exited with status %d", WEXITSTATUS(wait_status));
    const char *errors = errors_as_text(process);
    char why[SUBPROCESS_STDERR_KEPT + 512];
    snprintf(why, sizeof why, "%.256s %s%s%s", program_of(cli), how, *errors ? ": " : "", errors);
    return report_failure(cli, job->message, why);
}

static int report_success(struct cli *cli, struct serve_job *job) {
    const char *errors = errors_as_text(&job->process);
    if (*errors)
        print_warning("%s: %s", program_of(cli), errors);
    if (!iso_message_is_call(job->message))
        return 0;
    scoped_buffer reply = {0};
    if (is_stream(cli, job->message))
        write_nil(&reply);
    else
        command_output_to_reply(cli, &job->process.output, &reply);
    if (reply.failed || !reply.size)
        return report_failure(cli, job->message, "there is no memory for the reply");
    int result = iso_reply(cli->client, job->message, reply.data, reply.size);
    if (result != ISO_E_TOO_LARGE && result != ISO_E_INVALID)
        return check_reply_result(cli, result);
    struct fault why;
    fault_format(&why, result, "the output of %s cannot be the reply: %s", program_of(cli),
                 iso_last_error(cli->client));
    return report_failure(cli, job->message, why.text);
}

void job_take_notice(iso_message *notice) {
    struct serve_job *job = iso_message_context(iso_message_call(notice));
    job->stream.is_waiting = false;
    if (iso_message_kind(notice) == ISO_CANCELLED)
        job_stream_close(&job->stream, &job->process);
    iso_message_free(notice);
}

bool job_abandon_stream(struct serve_job *job) {
    if (!job->message || !job->stream.is_waiting)
        return false;
    fault_format(&job->stream.error, ISO_E_FAILED, "isoport serve stopped before the whole stream was read");
    job_stream_close(&job->stream, &job->process);
    return true;
}

static int report_outcome(struct cli *cli, struct serve_job *job) {
    const struct subprocess *process = &job->process;
    if (job->stream.error.code)
        return report_failure(cli, job->message, job->stream.error.text);
    if (job->stream.is_closed) { /* nobody waits for the outcome, which is usually a death by SIGPIPE */
        iso_message_fail(job->message, "the call was cancelled");
        return 0;
    }
    return job->wait_status || process->exceeded_output_limit || process->output.failed
               ? report_process_failure(cli, job)
               : report_success(cli, job);
}

int job_advance(struct cli *cli, struct serve_job *job) {
    struct subprocess *process = &job->process;
    if (!job->message)
        return 0;
    if (is_stream(cli, job->message))
        job_stream_emit(cli, &job->stream, job->message, process);
    else if (cli->options[OPTION_STREAM].text) /* a post's lines go nowhere */
        process->output.size = 0;
    if (process->pid || job->stream.is_waiting)
        return 0;
    int status = report_outcome(cli, job);
    subprocess_deinit(process);
    release_message(job);
    return status;
}
