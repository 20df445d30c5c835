/* The command call. It always takes parts, and by default names no timeout, so that the daemon can give a
 * plain call its `call_timeout` and a stream none. Exiting, for whatever reason, cancels the call. */
#include "client/cli/base/arguments.h"
#include "client/cli/messaging/send_target.h"
#include "proto/json.h"

/* Whether the data is a Lua error value that prints as `text`, and has nothing more than `delivered`. */
static bool is_same_error_value(struct reader data, const char *text) {
    struct token map, key, value, code = {0}, message = {0};
    if (!reader_expect(&data, &map, TOKEN_MAP))
        return false;
    for (size_t index = 0; index < map.size; index++) {
        if (!reader_expect(&data, &key, TOKEN_STR) || !reader_next(&data, &value))
            return false;
        if (token_equals(&key, "code") && value.type == TOKEN_STR)
            code = value;
        else if (token_equals(&key, "message") && value.type == TOKEN_STR)
            message = value;
        else if (!token_equals(&key, "delivered") || value.type != TOKEN_BOOL)
            return false;
    }
    return code.size && strlen(text) >= code.size + 2 && memcmp(text, code.bytes, code.size) == 0 &&
           memcmp(text + code.size, ": ", 2) == 0 && token_equals(&message, text + code.size + 2);
}

/* Returns the callee's data, or an empty reader. When a script raises a string or lets an error of `iso`
 * through, the data only repeats the text of the error, and so is left out of the line for people. */
static struct reader data_worth_showing(const iso_message *result) {
    size_t size;
    const void *data = iso_message_data(result, &size);
    if (!data)
        return (struct reader){0};
    struct reader value = reader_of(data, size);
    struct token text;
    bool is_repeat = is_same_error_value(value, iso_message_error(result)) ||
                     (reader_next(&value, &text) && token_equals(&text, iso_message_error(result)));
    return is_repeat ? (struct reader){0} : reader_of(data, size);
}

static int fail_with_result(struct cli *cli, iso_message **result) {
    int code = iso_message_status(*result);
    const char *name = iso_message_error_name(*result), *text = iso_message_error(*result);
    if (cli->options[OPTION_JSON].text) {
        cli_set_error(cli, code, "%s", text);
        cli->failed_result = *result;
        *result = NULL;
        return exit_status_of(code);
    }
    cli_set_error(cli, code, "%s%s%s", name ? name : "", name ? ": " : "", text);
    struct reader data = data_worth_showing(*result);
    scoped_buffer json = {0};
    struct fault fault;
    if (data.at && json_from_message(&json, data.at, reader_left(&data), &fault) == 0)
        append_format(&cli->error, " (data: %.*s)", (int)json.size, (const char *)json.data);
    return exit_status_of(code);
}

/* The client has no port, so all that it receives belongs to the call. */
static int print_parts_and_result(struct cli *cli) {
    for (;;) {
        scoped_message message = NULL;
        int status = cli_receive(cli, &message);
        if (status)
            return status;
        if (iso_message_status(message))
            return fail_with_result(cli, &message);
        if (iso_message_kind(message) == ISO_RESULT) {
            struct reader value = message_reader(message);
            return iso_message_ends_stream(message) && reader_take_nil(&value)
                       ? 0
                       : cli_print_message(cli, message);
        }
        if ((status = cli_print_message(cli, message)))
            return status;
    }
}

static int run_call(struct cli *cli) {
    struct send_target target;
    scoped_buffer message = {0};
    int status = send_target_parse(cli, &target);
    if (status || (status = send_target_read_message(cli, &target, &message)) || (status = cli_connect(cli)))
        return status;
    int timeout = arguments_timeout(cli, OPTION_TIMEOUT, ISO_DEFAULT);
    status = cli_check(cli, iso_call_method_start(cli->client, target.to, target.method, message.data,
                                                  message.size, ISO_STREAM, timeout, &(iso_ticket){0}));
    return send_target_explain(cli, &target, status ? status : print_parts_and_result(cli));
}

const struct subcommand call_command = {
    .name = "call",
    .arguments = "TO [METHOD] [JSON|-]",
    .min_args = 2,
    .max_args = 3,
    .listing = "names",
    .has_json_errors = true,
    .summary = "Send a message and print the reply",
    .details = "TO is a name or a port id. For a service, give a METHOD, and its params as a JSON object;\n"
               "isoport describe lists them. With -, the JSON is the one value on standard input.\n"
               "A stream's parts are printed as they come, one on each line, and then its result unless\n"
               "that is null. Ending the command cancels the call.",
    .options = {{OPTION_TIMEOUT,
                 "How long to wait, such as 250ms (default: call_timeout, or for a stream forever)"},
                {OPTION_JSON, "Write an error as one JSON object, on standard error"}},
    .run = run_call,
};
