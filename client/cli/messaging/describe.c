/* The command describe. */
#include "client/cli/base/arguments.h"

/* Prints each line of a description after `indent`, with its control characters escaped. */
static int print_description(struct cli *cli, const char *indent, struct token text) {
    int status = 0;
    for (size_t at = 0, size; !status && text.type == TOKEN_STR && at < text.size; at += size + 1) {
        const uint8_t *line = text.bytes + at, *end = memchr(line, '\n', text.size - at);
        size = end ? (size_t)(end - line) : text.size - at;
        buffer_append_text(&cli->output, size ? indent : "");
        utf8_escape(&cli->output, line, size, "");
        status = cli_end_line(cli);
    }
    return status;
}

/* Returns the pairs of the map under `key`, or an empty reader. */
static struct reader pairs_of(struct reader map, const char *key) {
    struct reader value = map_find(map, key);
    return reader_expect(&value, &(struct token){0}, TOKEN_MAP) ? value : (struct reader){0};
}

static int print_signature(struct cli *cli, const struct token *name, struct reader method) {
    struct buffer *out = &cli->output;
    append_token(out, "  ", name);
    buffer_append_text(out, "(");
    struct reader params = pairs_of(method, "params"), value;
    struct token param, type, returns = map_get(method, "returns");
    for (const char *comma = ""; next_pair(&params, &param, &value) && reader_next(&value, &type);
         comma = ", ") {
        append_token(out, comma, &param);
        append_token(out, ": ", &type);
    }
    buffer_append_text(out, ")");
    append_token(out, " -> ", &returns);
    if (map_get(method, "streams").boolean)
        buffer_append_text(out, ", streams");
    return cli_end_line(cli);
}

static int print_errors(struct cli *cli, struct reader errors) {
    if (!reader_left(&errors))
        return 0;
    struct token name;
    for (const char *before = "      Errors: "; reader_next(&errors, &name); before = ", ")
        append_token(&cli->output, before, &name);
    return cli_end_line(cli);
}

static int print_interface(struct cli *cli, struct reader interface) {
    struct token description = map_get(interface, "description"), name;
    struct reader methods = pairs_of(interface, "methods"), method;
    int status = print_description(cli, "", description);
    if (!status)
        status = cli_print(cli, "%sMethods:%s", description.size ? "\n" : "",
                           reader_left(&methods) ? "" : " none");
    while (!status && next_pair(&methods, &name, &method))
        if (!(status = print_signature(cli, &name, method)) &&
            !(status = print_description(cli, "      ", map_get(method, "description"))))
            status = print_errors(cli, map_get_array(method, "errors"));
    return status;
}

static int run_describe(struct cli *cli) {
    iso_address to;
    scoped_message interface = NULL;
    int timeout = arguments_timeout(cli, OPTION_TIMEOUT, ISO_DEFAULT);
    int status = arguments_address(cli, cli->arguments[0], &to);
    if (status || (status = cli_connect(cli)) ||
        (status = cli_check(cli, iso_describe(cli->client, to, timeout, &interface))))
        return status;
    if (cli->options[OPTION_JSON].text)
        return cli_print_message(cli, interface);
    struct reader value = message_reader(interface);
    if (!reader_take_nil(&value))
        return print_interface(cli, value);
    utf8_escape(&cli->output, cli->arguments[0], strlen(cli->arguments[0]), "");
    return cli_print(cli, " has no methods: it takes any value");
}

const struct subcommand describe_command = {
    .name = "describe",
    .arguments = "TO",
    .min_args = 1,
    .max_args = 1,
    .listing = "names",
    .summary = "Print the methods of a service",
    .details = "TO is a name or a port id. A param whose type ends in ? is optional.\n"
               "Call a method with: isoport call TO METHOD '{\"PARAM\": VALUE}'",
    .options = {{OPTION_JSON, "Print the interface as one JSON object, or null if there is none"},
                {OPTION_TIMEOUT, "How long to wait for a service that is starting (default: call_timeout)"}},
    .run = run_describe,
};
