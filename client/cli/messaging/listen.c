/* The command listen. A message is finished only when its whole line has been written to standard output.
 * Lines are written in batches, so each message is kept until then. If the command ends first, the message
 * goes back to the daemon. */
#include "client/cli/base/input.h"
#include "client/cli/base/signals.h"
#include "client/cli/messaging/named_port.h"

#include <limits.h>
#include <sys/stat.h>
#include <unistd.h>

/* A write of up to PIPE_BUF bytes is never cut short, and a slow reader's progress shows after each. */
enum { PIPE_BATCH = PIPE_BUF * 3 / 4 };

/* This is enough for a batch, and leaves a pool's backlog to other members when the output stalls. */
enum { POOL_CONCURRENCY = 256 };

/* The offsets count all the bytes of standard output, as `cli->written` does. */
struct line {
    iso_message *message;
    uint64_t start, end;
};

struct listener {
    struct cli *cli;
    struct named_port port;
    struct buffer reply;     /* the answer to every call, or empty to fail calls */
    struct buffer unwritten; /* an array of struct line, oldest first */
    size_t batch_size;
};

static struct line *unwritten_lines(const struct listener *listener, size_t *count) {
    *count = listener->unwritten.size / sizeof(struct line);
    return (struct line *)(void *)listener->unwritten.data;
}

static int answer(struct listener *listener, const iso_message *call) {
    struct cli *cli = listener->cli;
    const struct buffer *reply = &listener->reply;
    if (reply->size)
        return check_reply_result(cli, iso_reply(cli->client, call, reply->data, reply->size));
    if (iso_message_job(call)) /* freeing it completes it */
        return 0;
    const char *why = "this port only listens; post to it, or start isoport listen with --reply";
    return check_reply_result(cli, iso_reply_error(cli->client, call, why, NULL, 0));
}

/* Finishes the posts and jobs, and answers the calls, whose lines have been written. */
static int finish_written(struct listener *listener) {
    size_t count, done = 0;
    struct line *lines = unwritten_lines(listener, &count);
    int status = 0;
    for (; done < count && lines[done].end <= listener->cli->written; done++) {
        if (!status && iso_message_is_call(lines[done].message))
            status = answer(listener, lines[done].message);
        iso_message_free(lines[done].message);
    }
    if (done) {
        buffer_consume(&listener->unwritten, done * sizeof *lines);
        iso_poll_timeout(listener->cli->client); /* sends the reports, since the next write may block */
    }
    return status;
}

/* A line that was partly written may have been read, so its message must not go to another receiver. */
static void return_unwritten(struct listener *listener) {
    size_t count;
    const struct line *lines = unwritten_lines(listener, &count);
    while (count--) {
        if (lines[count].start >= listener->cli->written) {
            return_message(listener->cli, lines[count].message);
        } else {
            iso_message_fail(lines[count].message, "isoport listen could write only a part of its line");
            iso_message_free(lines[count].message);
        }
    }
    buffer_deinit(&listener->unwritten);
}

/* Takes ownership of `message`, and adds its line to the output. */
static int print_line(struct listener *listener, iso_message *message) {
    struct cli *cli = listener->cli;
    if (!buffer_reserve(&listener->unwritten, sizeof(struct line))) {
        return_message(cli, message);
        return cli_fail_no_memory(cli);
    }
    struct line line = {message, cli->written + cli->output.size, UINT64_MAX};
    int status = cli_append_json(cli, message_reader(message));
    buffer_append(&cli->output, "\n", 1);
    if (!status && !cli->output.failed)
        line.end = cli->written + cli->output.size;
    buffer_append(&listener->unwritten, &line, sizeof line);
    /* A call's line is written at once, since its caller waits. */
    bool is_due = cli->output.size >= listener->batch_size || cli->output.failed ||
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

/* A notice of a gap or of missed posts has no line: named_port_receive has reported it. */
static bool is_notice(const iso_message *message) {
    return iso_message_gap(message) || (iso_message_missed(message) && !iso_message_sender(message).id);
}

static int print_messages(struct listener *listener, uint64_t count) {
    struct cli *cli = listener->cli;
    int status = 0;
    while (!status && count && !signals_interrupted()) {
        iso_message *message;
        status = named_port_receive(cli, &listener->port, &message);
        bool is_idle = !message;
        if (message && status) {
            return_message(cli, message);
        } else if (message && is_notice(message)) {
            iso_message_free(message);
        } else if (message) {
            status = print_line(listener, message);
            count--;
        }
        if (!status)
            status = finish_written(listener);
        if (!status && is_idle)
            status = wait_unless_interrupted(cli);
    }
    int flushed = cli_flush(cli), finished = finish_written(listener);
    return_unwritten(listener);
    return status ? status : flushed ? flushed : finished;
}

static int run_listen(struct cli *cli) {
    const struct option_value *count = &cli->options[OPTION_COUNT];
    const char *reply_json = cli->options[OPTION_REPLY].text;
    struct stat output;
    bool is_file = fstat(STDOUT_FILENO, &output) == 0 && S_ISREG(output.st_mode);
    struct listener listener = {.cli = cli, .batch_size = is_file ? OUTPUT_BATCH : PIPE_BATCH};
    cli->connect_flags = ISO_RECONNECT;
    int status = reply_json ? input_from_argument(cli, reply_json, &listener.reply) : 0;
    if (!status) {
        signals_interrupt_on_stop(); /* first, since a pool sends its backlog as soon as the port joins */
        status = named_port_open(cli, &listener.port, "listen", POOL_CONCURRENCY);
    }
    if (!status)
        status = print_messages(&listener, count->text ? count->number : UINT64_MAX);
    buffer_deinit(&listener.reply);
    return status;
}

const struct subcommand listen_command = {
    .name = "listen",
    .arguments = "NAME",
    .min_args = 1,
    .max_args = 1,
    .summary = "Hold a name and print what arrives",
    .details =
        "Each message is one line of JSON. A call is printed too, and fails unless --reply is given.\n"
        "With --pool and the name of a queue, each job is completed once its line is written.\n"
        "If the daemon restarts, it connects again. Gaps and missed messages are told on standard error.",
    .options = {{OPTION_COUNT, "Exit after this many messages, and return the rest"},
                {OPTION_REPLY, "Answer every call with this"},
                {OPTION_POOL, "Share the name with others: each message goes to one"},
                {OPTION_TOPIC, "Subscribe to the name: each post goes to all"}},
    .run = run_listen,
};
