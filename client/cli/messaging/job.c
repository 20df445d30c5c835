#include "client/cli/messaging/job.h"

#include "client/cli/base/input.h"
#include "client/cli/messaging/named_port.h"
#include "proto/writer.h"

#include <ctype.h>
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

int job_start(struct cli *cli, struct serve_job *job, iso_message *message) {
    job->message = message;
    size_t size;
    const void *data = iso_message_data(message, &size);
    scoped_buffer line = {0};
    struct fault fault;
    bool has_line = json_from_message(&line, data, size, &fault) == 0;
    buffer_append(&line, "\n", 1);
    export_envelope(message);
    size_t limit = OUTPUT_PER_MESSAGE_BYTE * iso_connection(cli->client)->message_size;
    int error =
        has_line && !line.failed ? subprocess_start(&job->process, cli->arguments + 1, &line, limit) : ENOMEM;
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

static size_t size_without_trailing_space(const uint8_t *text, size_t size) {
    while (size && isspace(text[size - 1]))
        size--;
    return size;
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

static int report_process_failure(struct cli *cli, struct serve_job *job, int wait_status) {
    struct subprocess *process = &job->process;
    char how[160];
    if (process->exceeded_output_limit)
        snprintf(how, sizeof how,
                 "was killed for printing more than %zu bytes, twice the daemon's message_size",
                 process->output_limit);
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

/* Encodes the command's output as bin if it is not UTF-8, nil if it is blank, else as JSON or a string. */
static void encode_reply(struct buffer *reply, struct buffer *output) {
    if (output->size && !utf8_is_valid(output->data, output->size)) {
        write_bin(reply, output->data, output->size);
        return;
    }
    input_drop_byte_order_marks(output);
    const char *text = (const char *)output->data;
    size_t size = output->size;
    struct fault fault;
    if (!size_without_trailing_space(output->data, size)) {
        write_nil(reply);
    } else if (json_to_message(reply, text, size, &fault) == ISO_E_INVALID) {
        if (text[size - 1] == '\n')
            size -= text[size - 2] == '\r' ? 2 : 1;
        write_str(reply, text, size);
    }
}

static int report_success(struct cli *cli, struct serve_job *job) {
    const char *errors = errors_as_text(&job->process);
    if (*errors)
        print_warning("%s: %s", program_of(cli), errors);
    if (!iso_message_is_call(job->message))
        return 0;
    scoped_buffer reply = {0};
    encode_reply(&reply, &job->process.output);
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

int job_finish_if_ended(struct cli *cli, struct serve_job *job) {
    struct subprocess *process = &job->process;
    int wait_status;
    if (!subprocess_reap(process, &wait_status))
        return 0;
    int status = wait_status || process->exceeded_output_limit || process->output.failed
                     ? report_process_failure(cli, job, wait_status)
                     : report_success(cli, job);
    subprocess_deinit(process);
    release_message(job);
    return status;
}
