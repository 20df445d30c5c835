/* The commands post and publish. */
#include "client/cli/base/arguments.h"
#include "client/cli/base/input.h"
#include "client/cli/messaging/send_target.h"

#include <inttypes.h>

/* The command's context is the flags that each of its posts has. */
static int post_message(struct cli *cli, const struct send_target *target, const struct buffer *message,
                        unsigned flags) {
    flags |= *(const unsigned *)cli->command->context | (cli->options[OPTION_RETAIN].text ? ISO_RETAIN : 0);
    int timeout = arguments_timeout(cli, OPTION_TIMEOUT, ISO_DEFAULT);
    return iso_post_method_with(cli->client, target->to, target->method, message->data, message->size, flags,
                                timeout, 0);
}

/* Adds to the error how many messages were accepted, so that the user knows where to resume the stream. */
static void append_accepted_count(struct cli *cli) {
    const iso_post_counts *posts = iso_posts(cli->client);
    bool is_exact = posts->refused || posts->accepted == posts->sent;
    append_format(&cli->error, " (%s%" PRIu64 " %s accepted)", is_exact ? "" : "at least ", posts->accepted,
                  posts->accepted == 1 ? "message was" : "messages were");
}

static int post_stream(struct cli *cli, const struct send_target *target) {
    cli->connect_flags = ISO_STOP_AT_REFUSAL;
    int status = cli_connect(cli);
    if (status)
        return status;
    const iso_post_counts *posts = iso_posts(cli->client);
    scoped_buffer message = {0};
    struct stdin_reader input;
    stdin_reader_init(&input, cli);
    while (!status && !posts->refused && !(status = stdin_reader_next(&input, &message)) && message.size) {
        int posted = post_message(cli, target, &message, ISO_MORE);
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
    struct send_target target;
    int status = send_target_parse(cli, &target);
    if (status)
        return status;
    if (target.message && strcmp(target.message, "-") == 0)
        return post_stream(cli, &target);
    scoped_buffer message = {0};
    if ((status = send_target_read_message(cli, &target, &message)) || (status = cli_connect(cli)))
        return status;
    status = cli_check(cli, post_message(cli, &target, &message, ISO_CONFIRM));
    return send_target_explain(cli, &target, status);
}

const struct subcommand post_command = {
    .name = "post",
    .arguments = "TO [METHOD] [JSON|-]",
    .min_args = 2,
    .max_args = 3,
    .listing = "names",
    .summary = "Post a message, or each one on standard input",
    .details = "TO is a name or a port id. With -, each JSON value is posted as it arrives, until one is\n"
               "broken or refused; the error then says how many were accepted, which are the first ones.\n"
               "For a service, give a METHOD, and its params as a JSON object.\n"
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
