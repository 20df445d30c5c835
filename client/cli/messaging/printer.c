#include "client/cli/messaging/printer.h"

#include "client/cli/base/signals.h"

#include <limits.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

/* A write of up to PIPE_BUF bytes is never cut short, and a slow reader's progress shows after each. */
enum { PIPE_BATCH = PIPE_BUF * 3 / 4 };

/* The offsets count all the bytes of standard output, as `cli->written` does. */
struct line {
    iso_message *message;
    uint64_t start, end;
};

struct printer {
    struct cli *cli;
    struct named_port *port;
    line_format *format;
    const struct buffer *reply;
    struct buffer unwritten; /* an array of struct line, oldest first */
    size_t batch_size;
};

static struct line *unwritten_lines(const struct printer *printer, size_t *count) {
    *count = printer->unwritten.size / sizeof(struct line);
    return (struct line *)(void *)printer->unwritten.data;
}

static int answer(struct printer *printer, const iso_message *call) {
    struct cli *cli = printer->cli;
    const struct buffer *reply = printer->reply;
    if (reply->size)
        return check_reply_result(cli, iso_reply(cli->client, call, reply->data, reply->size));
    if (iso_message_job(call)) /* freeing it completes it */
        return 0;
    const char *why = "this port only listens; post to it, or start isoport listen with --reply";
    return check_reply_result(cli, iso_reply_error(cli->client, call, why, NULL, 0));
}

/* Finishes the posts and jobs, and answers the calls, whose lines have been written. */
static int finish_written(struct printer *printer) {
    size_t count, done = 0;
    struct line *lines = unwritten_lines(printer, &count);
    int status = 0;
    for (; done < count && lines[done].end <= printer->cli->written; done++) {
        if (!status && iso_message_is_call(lines[done].message))
            status = answer(printer, lines[done].message);
        iso_message_free(lines[done].message);
    }
    if (done) {
        buffer_consume(&printer->unwritten, done * sizeof *lines);
        iso_poll_timeout(printer->cli->client); /* sends the reports, since the next write may block */
    }
    return status;
}

/* A line that was partly written may have been read, so its message must not go to another receiver. */
static void return_unwritten(struct printer *printer) {
    size_t count;
    const struct line *lines = unwritten_lines(printer, &count);
    char why[64];
    snprintf(why, sizeof why, "isoport %s could write only a part of its line", printer->cli->command->name);
    while (count--) {
        if (lines[count].start >= printer->cli->written) {
            return_message(printer->cli, lines[count].message);
        } else {
            iso_message_fail(lines[count].message, why);
            iso_message_free(lines[count].message);
        }
    }
    buffer_deinit(&printer->unwritten);
}

/* Takes ownership of `message`, and adds its line to the output. */
static int print_line(struct printer *printer, iso_message *message) {
    struct cli *cli = printer->cli;
    if (!buffer_reserve(&printer->unwritten, sizeof(struct line))) {
        return_message(cli, message);
        return cli_fail_no_memory(cli);
    }
    struct line line = {message, cli->written + cli->output.size, UINT64_MAX};
    int status = printer->format(cli, message);
    buffer_append(&cli->output, "\n", 1);
    if (!status && !cli->output.failed)
        line.end = cli->written + cli->output.size;
    buffer_append(&printer->unwritten, &line, sizeof line);
    /* A call's line is written at once, since its caller waits. */
    bool is_due = cli->output.size >= printer->batch_size || cli->output.failed ||
                  (iso_message_is_call(message) && !iso_message_job(message));
    return status || !is_due ? status : cli_flush(cli);
}

/* Signals are blocked from the test until the sleep begins, so that none is missed. */
static int wait_unless_interrupted(struct cli *cli) {
    sigset_t all, usual;
    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, &usual);
    int status = signals_interrupted() ? 0 : cli_idle(cli, ISO_FOREVER, &usual);
    sigprocmask(SIG_SETMASK, &usual, NULL);
    return status;
}

/* A notice that named_port_receive has reported on standard error has no line. */
static bool has_line(const struct printer *printer, const iso_message *message) {
    return !iso_message_gap(message) && (printer->port->misses_have_lines || !is_miss_report(message));
}

static int print_messages(struct printer *printer, uint64_t count) {
    struct cli *cli = printer->cli;
    int status = 0;
    while (!status && count && !signals_interrupted()) {
        iso_message *message;
        status = named_port_receive(cli, printer->port, &message);
        bool is_idle = !message;
        if (message && status) {
            return_message(cli, message);
        } else if (message && !has_line(printer, message)) {
            iso_message_free(message);
        } else if (message) {
            count -= !is_miss_report(message);
            status = print_line(printer, message);
        }
        if (!status)
            status = finish_written(printer);
        if (!status && is_idle)
            status = wait_unless_interrupted(cli);
    }
    int flushed = cli_flush(cli), finished = finish_written(printer);
    return_unwritten(printer);
    return status ? status : flushed ? flushed : finished;
}

int printer_run(struct cli *cli, struct named_port *port, line_format *format, const struct buffer *reply) {
    const struct option_value *count = &cli->options[OPTION_COUNT];
    struct stat output;
    bool is_file = fstat(STDOUT_FILENO, &output) == 0 && S_ISREG(output.st_mode);
    struct printer printer = {.cli = cli,
                              .port = port,
                              .format = format,
                              .reply = reply,
                              .batch_size = is_file ? OUTPUT_BATCH : PIPE_BATCH};
    return print_messages(&printer, count->text ? count->number : UINT64_MAX);
}
