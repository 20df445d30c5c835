/* The command reload, for the configuration or for one isolate's code. */
#include "client/cli/base/arguments.h"
#include "client/cli/base/paging.h"
#include "client/cli/isolates/script.h"
#include "proto/writer.h"

#include <inttypes.h>

/* ---- The configuration ---- */

static int print_changes(struct cli *cli, const iso_message *report) {
    static const struct {
        const char *key, *before, *after;
    } kinds[] = {
        {"added", "added ", ""},
        {"removed", "removed ", ""},
        {"restarted", "restarted ", ""},
        {"changed", "changed ", ""},
        {"needs_restart", "not changed: ", ", which needs a restart of the daemon"},
    };
    int status = 0;
    bool has_printed = false;
    for (size_t kind = 0; kind < sizeof kinds / sizeof *kinds; kind++) {
        struct reader items = map_get_array(message_reader(report), kinds[kind].key);
        for (struct token item; !status && reader_expect(&items, &item, TOKEN_STR);) {
            append_token(&cli->output, kinds[kind].before, &item);
            status = cli_print(cli, "%s", kinds[kind].after);
            has_printed = true;
        }
    }
    return has_printed ? status : cli_print(cli, "nothing changed");
}

static int reload_configuration(struct cli *cli) {
    if (cli->options[OPTION_TIMEOUT].text)
        return cli_fail_usage(cli, "--timeout applies only to isoport reload ISOLATE");
    scoped_message report = NULL;
    int status = cli_request(cli, "reload", NULL, ISO_FOREVER, &report);
    if (status)
        return status;
    return cli->options[OPTION_JSON].text ? cli_print_message(cli, report) : print_changes(cli, report);
}

/* ---- An isolate ---- */

/* The rows of the listing `isolates` that match `address`. */
struct isolate_match {
    iso_address address;
    size_t count;
    bool is_configured;
    struct buffer path; /* of the first match that has a path, as a C string */
};

static int match_row(struct cli *cli, void *context, struct reader row) {
    struct isolate_match *match = context;
    struct token name = map_get(row, "name"), id = map_get(row, "id");
    if (match->address.name ? !token_equals(&name, match->address.name)
                            : id.type != TOKEN_UINT || id.uint != match->address.port)
        return 0;
    struct token configured = map_get(row, "configured"), path = map_get(row, "path");
    match->count++;
    match->is_configured |= configured.type == TOKEN_BOOL && configured.boolean;
    if (path.type == TOKEN_STR && !match->path.size) {
        buffer_append(&match->path, path.bytes, path.size);
        buffer_append(&match->path, "", 1);
    }
    return match->path.failed ? cli_fail_no_memory(cli) : 0;
}

/* Reads the script of a spawned isolate. Leaves `source->data` NULL if the isolate is configured, since the
 * daemon reads that file, or if there is not exactly one match, since the daemon reports that error. */
static int find_source(struct cli *cli, iso_address address, struct buffer *source) {
    struct isolate_match match = {.address = address};
    scoped_buffer params = {0};
    write_map(&params, 1);
    int status = paging_visit_all(cli, "isolates", &params, match_row, &match);
    if (!status && match.count == 1 && !match.is_configured && match.path.size)
        status = script_read(cli, (const char *)match.path.data, source);
    buffer_deinit(&match.path);
    return status;
}

static int print_ids(struct cli *cli, const iso_message *result) {
    if (cli->options[OPTION_JSON].text)
        return cli_print_message(cli, result);
    struct reader ids = message_reader(result);
    struct token token;
    int status = 0;
    if (reader_expect(&ids, &token, TOKEN_ARRAY) && !token.size)
        print_warning("%s is not running; it will start with its present code", cli->arguments[0]);
    while (!status && reader_expect(&ids, &token, TOKEN_UINT))
        status = cli_print(cli, "%" PRIu64, token.uint);
    return status;
}

static int reload_isolate(struct cli *cli) {
    iso_address address;
    scoped_buffer source = {0};
    int status = arguments_address(cli, cli->arguments[0], &address);
    if (status || (status = find_source(cli, address, &source)))
        return status;
    int timeout = arguments_timeout(cli, OPTION_TIMEOUT, ISO_DEFAULT);
    scoped_buffer params = {0};
    write_map(&params, 1 + (source.data != NULL) + (timeout != ISO_DEFAULT));
    arguments_write_address(&params, address);
    if (source.data) {
        write_text(&params, "source");
        write_bin(&params, source.data, source.size);
    }
    if (timeout != ISO_DEFAULT) {
        write_text(&params, "timeout_ms");
        write_int(&params, timeout);
    }
    scoped_message ids = NULL;
    if ((status = cli_request(cli, "reload_isolate", &params, ISO_FOREVER, &ids)))
        cli_suggest_listing(cli, "isolates");
    return status ? status : print_ids(cli, ids);
}

static int run_reload(struct cli *cli) {
    return cli->argument_count ? reload_isolate(cli) : reload_configuration(cli);
}

const struct subcommand reload_command = {
    .name = "reload",
    .arguments = "[ISOLATE]",
    .max_args = 1,
    .summary = "Read the configuration again, or an isolate's code",
    .details = "Without ISOLATE, the daemon reads its configuration, and a line is printed for each change.\n"
               "With a name or an id, new code from the same file takes over, and the new ids are printed.\n"
               "If either fails, what ran before goes on.",
    .options = {{OPTION_TIMEOUT, "How long the isolate may take to hand over (default: the daemon's)"},
                {OPTION_JSON, "Print the changes as one object, or the ids as an array"}},
    .run = run_reload,
};
