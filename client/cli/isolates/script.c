/* The commands run and spawn. */
#include "client/cli/isolates/script.h"

#include "client/cli/base/input.h"
#include "proto/units.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>

#define GRANT_FORMS "listen=ADDRESS, connect=ADDRESS, files=FOLDER, store=NAME, inspect or admin"
#define STORE_PREFIX "store="

enum { READ_SIZE = 16 * 1024 };

static int fail_on_file(struct cli *cli, const char *path, int cause) {
    int code = cause == ENOENT ? ISO_E_NOT_FOUND : cause == EACCES ? ISO_E_DENIED : ISO_E_INVALID;
    return cli_fail(cli, code, "cannot read the script %s: %s", path, strerror(cause));
}

static bool is_module(const char *path) {
    const char *suffix = strrchr(path, '.');
    return suffix && strcmp(suffix, ".so") == 0;
}

int script_read(struct cli *cli, const char *path, struct buffer *source) {
    if (is_module(path))
        return 0;
    uint64_t limit = iso_connection(cli->client)->message_size;
    FILE *file = fopen(path, "re");
    if (!file)
        return fail_on_file(cli, path, errno);
    while (!feof(file) && !ferror(file) && source->size <= limit && buffer_reserve(source, READ_SIZE))
        source->size += fread(source->data + source->size, 1, READ_SIZE, file);
    int status = ferror(file) ? fail_on_file(cli, path, errno) : 0;
    fclose(file);
    if (source->size > limit)
        return cli_fail(cli, ISO_E_TOO_LARGE,
                        "the script %s is too large: message_size is %" PRIu64
                        " bytes; move some of it into modules, or raise that limit",
                        path, limit);
    return source->failed ? cli_fail_no_memory(cli) : status;
}

/* Parses each --grant into `options`. Its three NULL-terminated lists are laid out in `storage`. */
static int parse_grants(struct cli *cli, struct buffer *storage, iso_spawn_options *options) {
    const struct option_value *grants = &cli->options[OPTION_GRANT];
    struct {
        const char *prefix;
        const char *const **list;
        size_t count;
    } kinds[] = {{"listen=", .list = &options->grant_listen},
                 {"connect=", .list = &options->grant_connect},
                 {"files=", .list = &options->grant_files}};
    size_t kind_count = sizeof kinds / sizeof *kinds, list_capacity = grants->count + 1;
    if (!buffer_reserve(storage, kind_count * list_capacity * sizeof(const char *)))
        return cli_fail_no_memory(cli);
    for (size_t index = 0; index < grants->count; index++) {
        const char *text = grants->texts[index];
        size_t kind = 0;
        while (kind < kind_count && strncmp(text, kinds[kind].prefix, strlen(kinds[kind].prefix)) != 0)
            kind++;
        if (kind < kind_count && text[strlen(kinds[kind].prefix)]) {
            const char **list = (const char **)(void *)storage->data + kind * list_capacity;
            list[kinds[kind].count++] = text + strlen(kinds[kind].prefix);
            list[kinds[kind].count] = NULL;
            *kinds[kind].list = list;
        } else if (strncmp(text, STORE_PREFIX, strlen(STORE_PREFIX)) == 0 && text[strlen(STORE_PREFIX)]) {
            if (options->grant_store)
                return cli_fail_usage(cli, "--grant store is given twice; an isolate holds one store");
            options->grant_store = text + strlen(STORE_PREFIX);
        } else if (strcmp(text, "inspect") == 0) {
            options->flags |= ISO_SPAWN_GRANT_INSPECT;
        } else if (strcmp(text, "admin") == 0) {
            options->flags |= ISO_SPAWN_GRANT_ADMIN;
        } else {
            return cli_fail_usage(cli, "--grant takes " GRANT_FORMS ", not \"%s\"", text);
        }
    }
    return 0;
}

/* With `foreground`, the script's output comes to a port of this client, and the script ends with the
 * client. */
static int start_script(struct cli *cli, bool foreground, iso_isolate *isolate) {
    const char *path = cli->arguments[0], *json = cli->arguments[1];
    const struct option_value *memory = &cli->options[OPTION_MEMORY];
    if (memory->text && !memory->number)
        return cli_fail_usage(cli, "--memory cannot be 0; give a size such as 16MiB");
    scoped_buffer message = {0};
    scoped_buffer source = {0};
    scoped_buffer grants = {0};
    iso_spawn_options options = ISO_SPAWN_OPTIONS_INIT;
    int status = parse_grants(cli, &grants, &options);
    if (!status && json)
        status = input_from_argument(cli, json, &message);
    if (status || (status = cli_connect(cli)) || (status = script_read(cli, path, &source)))
        return status;
    options.source = source.data;
    options.source_size = source.size;
    options.message = message.data;
    options.message_size = message.size;
    options.name = cli->options[OPTION_NAME].text;
    options.memory = memory->number;
    if (cli->options[OPTION_PAUSED].text)
        options.flags |= ISO_SPAWN_PAUSED;
    if (foreground) {
        options.flags |= ISO_SPAWN_NOWAIT | ISO_SPAWN_LINKED;
        if ((status = cli_check(cli, iso_open_labelled(cli->client, "console", &options.console))))
            return status;
    }
    return cli_check(cli, iso_spawn(cli->client, path, &options, isolate));
}

/* Returns the str or bin under `key` in a console event, or else a nil token of size 0. */
static struct token event_text(const iso_message *event, const char *key) {
    struct token text = map_get(message_reader(event), key);
    return text.type == TOKEN_STR || text.type == TOKEN_BIN ? text : (struct token){0};
}

static int print_script_error(struct cli *cli, const iso_message *event) {
    struct token error = event_text(event, "error"), name = event_text(event, "isolate");
    struct token traceback = event_text(event, "traceback");
    scoped_buffer text = {0};
    buffer_append_text(&text, "isoport: failed: ");
    utf8_escape(&text, error.bytes, error.size, "");
    buffer_append_text(&text, " (in isolate ");
    utf8_escape(&text, name.bytes, name.size, "");
    buffer_append_text(&text, ")\n");
    utf8_escape(&text, traceback.bytes, traceback.size, "\t\n");
    if (text.failed)
        return cli_fail_no_memory(cli);
    /* Flush, so that the script's earlier output appears before the error. */
    int status = cli_flush(cli);
    fwrite(text.data, 1, text.size, stderr);
    if (text.data[text.size - 1] != '\n')
        fputc('\n', stderr);
    return status;
}

/* Returns the exit status for the console's last event, and says why if that is a failure. */
static int check_exit(struct cli *cli, const iso_message *event, const struct token *reason) {
    if (token_equals(reason, "failed")) /* its error has been printed */
        return STATUS_FAILED;
    int status = cli_flush(cli);
    if (status)
        return status;
    const char *path = cli->arguments[0];
    struct token cause = event_text(event, "cause");
    struct token suspended = map_get(message_reader(event), "entry_suspended");
    struct token deaths = map_get(message_reader(event), "unreceived_errors");
    if (token_equals(reason, "killed"))
        return cli_fail(cli, ISO_E_FAILED, "%s was killed%s%.*s", path, cause.size ? ": " : "",
                        (int)cause.size, cause.size ? (const char *)cause.bytes : "");
    if (suspended.type != TOKEN_NIL)
        return cli_fail(cli, ISO_E_FAILED,
                        "%s %s while its entry was still suspended, so it did not run to its end; what it "
                        "waited for never came",
                        path, token_equals(reason, "stopped") ? "was stopped" : "exited");
    if (deaths.type == TOKEN_UINT)
        return cli_fail(cli, ISO_E_FAILED,
                        "%" PRIu64
                        " descendant%s of %s died of an error that no listener or caller received; "
                        "if that is expected, spawn with the option on_error",
                        deaths.uint, plural(deaths.uint), path);
    return 0;
}

static int run_run(struct cli *cli) {
    int status = start_script(cli, true, NULL);
    while (!status) {
        scoped_message event = NULL;
        if ((status = cli_receive(cli, &event)))
            break;
        struct token text;
        if ((text = event_text(event, "print")).type != TOKEN_NIL) {
            utf8_escape(&cli->output, text.bytes, text.size, "\t\n");
            status = cli_end_line(cli);
        } else if (event_text(event, "error").type != TOKEN_NIL) {
            status = print_script_error(cli, event);
        } else if ((text = event_text(event, "exit")).type != TOKEN_NIL) {
            return check_exit(cli, event, &text);
        }
    }
    return status;
}

#define NAME_OPTION \
    { OPTION_NAME, "Its name in listings and the log (default: the file's name)" }
#define MEMORY_OPTION \
    { OPTION_MEMORY, "Its memory limit, such as 16MiB (default: the daemon's isolate_memory)" }
#define GRANT_OPTION \
    { OPTION_GRANT, GRANT_FORMS "; may be repeated" }

const struct subcommand run_command = {
    .name = "run",
    .arguments = "FILE [JSON]",
    .min_args = 1,
    .max_args = 2,
    .summary = "Run a Lua script or a module (FILE.so) in the foreground",
    .details =
        "JSON, or with - the value on standard input, is its argument. What it and its descendants print\n"
        "is shown, and their errors go to standard error. They all end when it does, or when this command\n"
        "does. The exit status is 1 if the script dies of an error, is killed, or ends while its entry is\n"
        "suspended, or if a descendant dies of an error that no listener or caller receives.",
    .options = {NAME_OPTION, MEMORY_OPTION, GRANT_OPTION},
    .run = run_run,
};

static int run_spawn(struct cli *cli) {
    iso_isolate isolate;
    int status = start_script(cli, false, &isolate);
    return status ? status : cli_print(cli, "%" PRIu64, isolate.id);
}

const struct subcommand spawn_command = {
    .name = "spawn",
    .arguments = "FILE [JSON]",
    .min_args = 1,
    .max_args = 2,
    .summary = "Start a Lua script or a module (FILE.so) and leave it running",
    .details =
        "JSON, or with - the value on standard input, is its argument. The isolate's id is printed once its\n"
        "entry has returned or first suspends. What it prints goes to the daemon's log.",
    .options = {NAME_OPTION,
                MEMORY_OPTION,
                GRANT_OPTION,
                {OPTION_PAUSED, "Run none of it until isoport resume"}},
    .run = run_spawn,
};
