#include "client/cli/messaging/send_target.h"

#include "client/cli/base/arguments.h"
#include "client/cli/base/input.h"
#include "proto/writer.h"

#include <ctype.h>

enum { DESCRIBE_TIMEOUT_MS = 1000 };

/* This only tells a method from JSON that is broken. The daemon has the rules for a method's name. */
static bool looks_like_method(const char *word) {
    if (!isalpha((unsigned char)*word) && *word != '_')
        return false;
    while (isalnum((unsigned char)*word) || (*word && strchr("_-.", *word)))
        word++;
    return !*word;
}

static bool is_json(const char *word) {
    scoped_buffer unused = {0};
    struct fault fault;
    return json_to_message(&unused, word, strlen(word), &fault) != ISO_E_INVALID;
}

int send_target_parse(struct cli *cli, struct send_target *target) {
    const char *first = cli->arguments[1], *second = cli->arguments[2];
    bool takes_method = cli->command->max_args > 2 && !cli->options[OPTION_TEXT].text;
    bool is_method = takes_method && looks_like_method(first) && (second || !is_json(first));
    if (second && !is_method)
        return cli_fail_usage(cli, "one argument too many: %s; a message is one word, so put it in quotes",
                              second);
    *target = (struct send_target){.method = is_method ? first : NULL, .message = is_method ? second : first};
    return arguments_address(cli, cli->arguments[0], &target->to);
}

int send_target_read_message(struct cli *cli, const struct send_target *target, struct buffer *message) {
    if (target->message)
        return input_from_argument(cli, target->message, message);
    write_nil(message);
    return message->failed ? cli_fail_no_memory(cli) : 0;
}

int send_target_explain(struct cli *cli, const struct send_target *target, int status) {
    if (cli->error_code != ISO_E_INVALID || target->message)
        return status;
    scoped_message interface = NULL;
    int result = iso_describe(cli->client, target->to, DESCRIBE_TIMEOUT_MS, &interface);
    if (!result && map_find(message_reader(interface), "methods").at)
        return status;
    append_format(&cli->error,
                  " (%s is not JSON, so it was taken for a method; a string needs quotes: '\"%s\"')",
                  target->method, target->method);
    return STATUS_USAGE;
}
