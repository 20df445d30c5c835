/* This does not use getopt_long, which would take a negative number, a valid message, for an option. */
#include "client/cli/base/arguments.h"

#include "proto/units.h"
#include "proto/writer.h"

#include <ctype.h>
#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <sys/stat.h>

static int parse_timeout(const char *text, uint64_t *milliseconds, struct fault *fault) {
    *milliseconds = UINT64_MAX;
    bool is_none =
        strcmp(text, "forever") == 0 || strcmp(text, "off") == 0; /* the configuration says "off" */
    return is_none ? 0 : units_parse_duration(text, milliseconds, fault);
}

static int parse_attempts(const char *text, uint64_t *count, struct fault *fault) {
    *count = UINT64_MAX;
    if (strcmp(text, "forever") == 0 || (units_parse_count(text, count, fault) == 0 && *count))
        return 0;
    return fault_set(fault, ISO_E_INVALID, "\"%s\" is not a number of attempts; write 1 or more, or forever",
                     text);
}

static const struct option_spec {
    const char *name;
    const char *value; /* the placeholder that --help shows; NULL for a flag */
    int (*parse)(const char *text, uint64_t *number, struct fault *fault);
} option_specs[OPTION_END] = {
    [OPTION_SOCKET] = {"--socket", "PATH", NULL},
    [OPTION_HELP] = {"--help", NULL, NULL},
    [OPTION_VERSION] = {"--version", NULL, NULL},
    [OPTION_ATTEMPTS] = {"--attempts", "N", parse_attempts},
    [OPTION_AWAIT] = {"--await", NULL, NULL},
    [OPTION_BACKOFF] = {"--backoff", "TIME", units_parse_duration},
    [OPTION_CANCEL] = {"--cancel", NULL, NULL},
    [OPTION_CAPTURE] = {"--capture", "PATTERN", NULL},
    [OPTION_CLEAR] = {"--clear", NULL, NULL},
    [OPTION_COUNT] = {"--count", "N", units_parse_count},
    [OPTION_DELAY] = {"--delay", "TIME", units_parse_duration},
    [OPTION_DELETE] = {"--delete", NULL, NULL},
    [OPTION_DESCENDANTS] = {"--descendants", NULL, NULL},
    [OPTION_FILTER] = {"--filter", "CONDITION", NULL},
    [OPTION_FOR] = {"--for", "TIME", units_parse_duration},
    [OPTION_FORCE] = {"--force", NULL, NULL},
    [OPTION_GRANT] = {"--grant", "RIGHT", NULL},
    [OPTION_INTERVAL] = {"--interval", "TIME", units_parse_duration},
    [OPTION_JOBS] = {"--jobs", "N", units_parse_count},
    [OPTION_JSON] = {"--json", NULL, NULL},
    [OPTION_KEEP] = {"--keep", "TIME", units_parse_duration},
    [OPTION_KEY] = {"--key", "KEY", NULL},
    [OPTION_LIMIT] = {"--limit", "N", units_parse_count},
    [OPTION_MAX_SIZE] = {"--max-size", "SIZE", units_parse_size},
    [OPTION_MEMORY] = {"--memory", "SIZE", units_parse_size},
    [OPTION_METHOD] = {"--method", "METHOD", NULL},
    [OPTION_NAME] = {"--name", "NAME", NULL},
    [OPTION_ORDERED] = {"--ordered", NULL, NULL},
    [OPTION_PAUSED] = {"--paused", NULL, NULL},
    [OPTION_POOL] = {"--pool", NULL, NULL},
    [OPTION_REPLY] = {"--reply", "JSON", NULL},
    [OPTION_RETAIN] = {"--retain", NULL, NULL},
    [OPTION_RETRY] = {"--retry", NULL, NULL},
    [OPTION_SORT] = {"--sort", "KEY", NULL},
    [OPTION_STREAM] = {"--stream", NULL, NULL},
    [OPTION_TEXT] = {"--text", NULL, NULL},
    [OPTION_TIMELINE] = {"--timeline", "FILE", NULL},
    [OPTION_TIMEOUT] = {"--timeout", "TIME", parse_timeout},
    [OPTION_TOPIC] = {"--topic", NULL, NULL},
    [OPTION_WAIT] = {"--wait", "TIME", parse_timeout},
};

static const struct option_help common_options[] = {
    {OPTION_SOCKET, "The daemon's socket (default: $ISOPORT_SOCKET, or the usual places)"},
    {OPTION_HELP, "Print help"},
    {OPTION_VERSION, "Print the version"},
    {OPTION_NONE, NULL},
};

static enum option find_option(const char *name, size_t size) {
    for (enum option option = OPTION_NONE + 1; option < OPTION_END; option++)
        if (strlen(option_specs[option].name) == size && memcmp(option_specs[option].name, name, size) == 0)
            return option;
    return strcmp(name, "-h") == 0 ? OPTION_HELP : OPTION_NONE;
}

/* Parses the option at `*cursor`. If its value is the next word, advances `*cursor` to that word. */
static int parse_option(struct cli *cli, char ***cursor) {
    const char *word = **cursor;
    size_t size = strcspn(word, "=");
    enum option option = find_option(word, size);
    if (option == OPTION_NONE)
        return cli_fail_usage(
            cli, "unknown option %.*s; see --help, or put -- before an argument that starts with a dash",
            (int)size, word);
    const struct option_spec *spec = &option_specs[option];
    struct option_value *value = &cli->options[option];
    if (!spec->value && word[size])
        return cli_fail_usage(cli, "%s takes no value", spec->name);
    if (spec->value && !word[size] && !(*cursor)[1])
        return cli_fail_usage(cli, "%s needs a value: %s %s", word, word, spec->value);
    value->text = !spec->value ? "" : word[size] ? word + size + 1 : *++*cursor;
    struct fault fault;
    if (spec->parse && spec->parse(value->text, &value->number, &fault) < 0)
        return cli_fail_usage(cli, "%s: %s", spec->name, fault.text);
    const char **texts = reallocarray(value->texts, value->count + 1, sizeof *texts);
    if (!texts)
        return cli_fail_no_memory(cli);
    value->texts = texts;
    texts[value->count++] = value->text;
    return 0;
}

/* It goes on after a bad option, since a later --json decides how that error is printed. */
int arguments_parse(struct cli *cli, char **words) {
    int first_failure = 0;
    bool options_ended = false;
    cli->arguments = words;
    for (char **cursor = words; *cursor; cursor++) {
        const char *word = *cursor;
        int status;
        if (options_ended || word[0] != '-' || !(word[1] == '-' || isalpha((unsigned char)word[1])))
            words[cli->argument_count++] = *cursor;
        else if (strcmp(word, "--") == 0)
            options_ended = true;
        else if ((status = parse_option(cli, &cursor)) && !first_failure)
            first_failure = status;
    }
    words[cli->argument_count] = NULL;
    return first_failure;
}

static bool has_option(const struct option_help *options, enum option option) {
    while (options->option && options->option != option)
        options++;
    return options->option == option;
}

bool arguments_may_be_expanded(const char *word) {
    return !strchr(word, '*') && lstat(word, &(struct stat){0}) == 0;
}

static int fail_too_many(struct cli *cli, const struct subcommand *command) {
    const char *extra = cli->arguments[command->max_args];
    bool takes_pattern = strstr(command->arguments, "PATTERN") || cli->options[OPTION_TOPIC].text;
    if (takes_pattern && arguments_may_be_expanded(extra))
        return cli_fail_usage(cli, "one argument too many: %s; " QUOTING_ADVICE, extra);
    return cli_fail_usage(cli, "one argument too many: %s; usage: isoport %s%s%s", extra, command->name,
                          command->max_args ? " " : "", command->arguments);
}

int arguments_check(struct cli *cli, const struct subcommand *command) {
    for (enum option option = OPTION_NONE + 1; option < OPTION_END; option++)
        if (cli->options[option].text && !has_option(common_options, option) &&
            !has_option(command->options, option))
            return cli_fail_usage(cli, "%s has no option %s; see isoport %s --help", command->name,
                                  option_specs[option].name, command->name);
    if (cli->argument_count < command->min_args)
        return cli_fail_usage(cli, "an argument is missing; usage: isoport %s %s", command->name,
                              command->arguments);
    return cli->argument_count > command->max_args ? fail_too_many(cli, command) : 0;
}

const char *arguments_option_name(enum option option) {
    return option_specs[option].name;
}

static int print_entry(struct cli *cli, const char *name, const char *suffix, const char *help) {
    return cli_print(cli, "  %s %-*s %s", name, 24 - (int)strlen(name), suffix ? suffix : "", help);
}

static int print_options(struct cli *cli, const struct option_help *options) {
    int status = 0;
    for (; options->option && !status; options++)
        status = print_entry(cli, option_specs[options->option].name, option_specs[options->option].value,
                             options->help);
    return status;
}

int arguments_print_help(struct cli *cli, const struct subcommand *command,
                         const struct subcommand *const *commands) {
    int status;
    if (command) {
        const char *words = command->arguments, *after_options = strstr(words, " -- ");
        after_options = after_options ? after_options : words + strlen(words);
        status = cli_print(cli, "Usage: isoport %s %.*s%s[OPTIONS]%s\n\n%s.\n%s\n\nOptions:", command->name,
                           (int)(after_options - words), words, command->max_args ? " " : "", after_options,
                           command->summary, command->details);
        if (status || (status = print_options(cli, command->options)))
            return status;
        return print_options(cli, common_options);
    }
    status = cli_print(cli, "Usage: isoport COMMAND [ARGUMENTS] [OPTIONS]\n\nCommands:");
    for (; *commands && !status; commands++)
        status = print_entry(cli, (*commands)->name, (*commands)->arguments, (*commands)->summary);
    if (status || (status = cli_print(cli, "\nOptions:")) || (status = print_options(cli, common_options)))
        return status;
    return cli_print(cli, "\nTO is a name or a port id, and ISOLATE a name or an id. Each command has its "
                          "own --help.\nExit status: 0 done, 1 failed, 2 usage or broken JSON, 3 no daemon.");
}

int arguments_timeout(const struct cli *cli, enum option option, int fallback) {
    const struct option_value *value = &cli->options[option];
    return !value->text ? fallback : value->number > INT_MAX ? ISO_FOREVER : (int)value->number;
}

int arguments_address(struct cli *cli, const char *word, iso_address *address) {
    *address = iso_named(word);
    if (!*word || word[strspn(word, "0123456789")])
        return 0;
    errno = 0;
    *address = iso_to(strtoull(word, NULL, 10));
    return errno ? cli_fail_usage(cli, "%s is too large for an id, and no name is all digits", word) : 0;
}

void arguments_write_address(struct buffer *params, iso_address address) {
    write_text(params, address.name ? "name" : "id");
    if (address.name)
        write_text(params, address.name);
    else
        write_uint(params, address.port);
}
