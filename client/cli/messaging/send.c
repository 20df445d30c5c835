/* The commands post, publish and call. */
#include "client/cli/base/arguments.h"
#include "client/cli/base/input.h"

#include <inttypes.h>

/* The command's context is the flags that each of its posts has. */
static int post_message(struct cli *cli, iso_address to, const struct buffer *message, unsigned flags) {
    flags |= *(const unsigned *)cli->command->context | (cli->options[OPTION_RETAIN].text ? ISO_RETAIN : 0);
    int timeout = arguments_timeout(cli, OPTION_TIMEOUT, ISO_DEFAULT);
    return iso_post_with(cli->client, to, message->data, message->size, flags, timeout, 0);
}

/* Adds to the error how many messages were accepted, so that the user knows where to resume the stream. */
static void append_accepted_count(struct cli *cli) {
    const iso_post_counts *posts = iso_posts(cli->client);
    bool is_exact = posts->refused || posts->accepted == posts->sent;
    append_format(&cli->error, " (%s%" PRIu64 " %s accepted)", is_exact ? "" : "at least ", posts->accepted,
                  posts->accepted == 1 ? "message was" : "messages were");
}

static int post_stream(struct cli *cli, iso_address to) {
    cli->connect_flags = ISO_STOP_AT_REFUSAL;
    int status = cli_connect(cli);
    if (status)
        return status;
    const iso_post_counts *posts = iso_posts(cli->client);
    scoped_buffer message = {0};
    struct stdin_reader input;
    stdin_reader_init(&input, cli);
    while (!status && !posts->refused && !(status = stdin_reader_next(&input, &message)) && message.size) {
        int posted = post_message(cli, to, &message, ISO_MORE);
        if (!posts->refused) /* an earlier message's refusal is the first error, and the flush reports it */
            status = cli_check(cli, posted);
    }
    stdin_reader_deinit(&input);
    int flushed = cli_check(cli, iso_flush(cli->client, ISO_DEFAULT));
    if (status || flushed)
        append_accepted_count(cli);
    return status ? status : flushed;
}

static int run_post(struct cli *cli) {
    iso_address to;
    int status = arguments_address(cli, cli->arguments[0], &to);
    if (status)
        return status;
    if (strcmp(cli->arguments[1], "-") == 0)
        return post_stream(cli, to);
    scoped_buffer message = {0};
    if ((status = input_from_argument(cli, cli->arguments[1], &message)) || (status = cli_connect(cli)))
        return status;
    return cli_check(cli, post_message(cli, to, &message, ISO_CONFIRM));
}

const struct subcommand post_command = {
    .name = "post",
    .arguments = "TO JSON|-",
    .min_args = 2,
    .max_args = 2,
    .listing = "names",
    .summary = "Post a message, or each one on standard input",
    .details = "TO is a name or a port id. With -, each JSON value is posted as it arrives, until one is\n"
               "broken or refused; the error then says how many were accepted, which are the first ones.\n"
               "A queue has accepted a message once it is on disk.",
    .options = {{OPTION_TEXT, "Send the argument, or each line of input, as a string"},
                {OPTION_TIMEOUT,
                 "How long a message may wait for room (default: while the receiver makes progress)"}},
    .context = &(const unsigned){0},
    .run = run_post,
};

const struct subcommand publish_command = {
    .name = "publish",
    .arguments = "NAME JSON|-",
    .min_args = 2,
    .max_args = 2,
    .summary = "Publish a message, or each one on standard input",
    .details = "It goes to the subscribers of the name and of every pattern that matches, if there are any.\n"
               "If a queue captures the name, the command waits until the job is on disk, and fails if the\n"
               "queue cannot store it. With -, it reads standard input as post does.",
    .options = {{OPTION_RETAIN, "Also keep the message as the name's current value"},
                {OPTION_TEXT, "Send the argument, or each line of input, as a string"}},
    .context = &(const unsigned){ISO_PUBLISH},
    .run = run_post,
};

static void append_callee_data(struct cli *cli) {
    size_t size;
    const void *data = iso_last_error_data(cli->client, &size);
    scoped_buffer json = {0};
    struct fault fault;
    if (!data || json_from_message(&json, data, size, &fault) < 0)
        return;
    /* When a script raises a string, the data only repeats the text of the error. */
    struct reader value = reader_of(data, size);
    struct token text;
    if (reader_next(&value, &text) && token_equals(&text, iso_last_error(cli->client)))
        return;
    append_format(&cli->error, " (data: %.*s)", (int)json.size, (const char *)json.data);
}

static int run_call(struct cli *cli) {
    iso_address to;
    scoped_buffer message = {0};
    scoped_message reply = NULL;
    int status = arguments_address(cli, cli->arguments[0], &to);
    if (status || (status = input_from_argument(cli, cli->arguments[1], &message)) ||
        (status = cli_connect(cli)))
        return status;
    int timeout = arguments_timeout(cli, OPTION_TIMEOUT, ISO_DEFAULT);
    status = cli_check(cli, iso_call(cli->client, to, message.data, message.size, timeout, &reply));
    if (!status)
        return cli_print_message(cli, reply);
    append_callee_data(cli);
    return status;
}

const struct subcommand call_command = {
    .name = "call",
    .arguments = "TO JSON|-",
    .min_args = 2,
    .max_args = 2,
    .listing = "names",
    .summary = "Send a message and print the reply",
    .details = "TO is a name or a port id. With -, the message is the one JSON value on standard input.",
    .options = {{OPTION_TIMEOUT,
                 "How long to wait, such as 250ms or forever (default: the daemon's call_timeout)"}},
    .run = run_call,
};
