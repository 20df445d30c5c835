/* getopt_long would take a negative number for an option, and negative numbers are messages. */
#include "client/cli/arguments.h"

#include "proto/units.h"

#include <ctype.h>
#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

static int parse_timeout(const char *text, uint64_t *milliseconds, struct fault *fault) {
    *milliseconds = UINT64_MAX;
    return strcmp(text, "forever") == 0 ? 0 : units_parse_duration(text, milliseconds, fault);
}

static const struct option_form {
    const char *name;
    const char *value; /* what help calls it; NULL for a flag */
    int (*parse)(const char *text, uint64_t *number, struct fault *fault);
} forms[OPTION_END] = {
    [OPTION_SOCKET] = {"--socket", "PATH", NULL},
    [OPTION_HELP] = {"--help", NULL, NULL},
    [OPTION_VERSION] = {"--version", NULL, NULL},
    [OPTION_COUNT] = {"--count", "N", units_parse_count},
    [OPTION_FILTER] = {"--filter", "CONDITION", NULL},
    [OPTION_FOR] = {"--for", "TIME", units_parse_duration},
    [OPTION_GRANT] = {"--grant", "RIGHT", NULL},
    [OPTION_INTERVAL] = {"--interval", "TIME", units_parse_duration},
    [OPTION_JOBS] = {"--jobs", "N", units_parse_count},
    [OPTION_JSON] = {"--json", NULL, NULL},
    [OPTION_LIMIT] = {"--limit", "N", units_parse_count},
    [OPTION_MEMORY] = {"--memory", "SIZE", units_parse_size},
    [OPTION_NAME] = {"--name", "NAME", NULL},
    [OPTION_PAUSED] = {"--paused", NULL, NULL},
    [OPTION_POOL] = {"--pool", NULL, NULL},
    [OPTION_REPLY] = {"--reply", "JSON", NULL},
    [OPTION_SORT] = {"--sort", "KEY", NULL},
    [OPTION_TEXT] = {"--text", NULL, NULL},
    [OPTION_TIMELINE] = {"--timeline", "FILE", NULL},
    [OPTION_TIMEOUT] = {"--timeout", "TIME", parse_timeout},
    [OPTION_TOPIC] = {"--topic", NULL, NULL},
    [OPTION_WAIT] = {"--wait", "TIME", parse_timeout},
};

static const struct option_use common_options[] = {
    {OPTION_SOCKET, "The daemon's socket (default: $ISOPORT_SOCKET, or the usual places)"},
    {OPTION_HELP, "Print help"},
    {OPTION_VERSION, "Print the version"},
    {OPTION_NONE, NULL},
};

static enum option find_option(const char *name, size_t size) {
    for (enum option option = OPTION_NONE + 1; option < OPTION_END; option++)
        if (strlen(forms[option].name) == size && memcmp(forms[option].name, name, size) == 0)
            return option;
    return strcmp(name, "-h") == 0 ? OPTION_HELP : OPTION_NONE;
}

/* Takes the option at `*cursor`, and steps onto its value if that is the next word. */
static int take_option(struct session *session, char ***cursor) {
    const char *word = **cursor;
    size_t size = strcspn(word, "=");
    enum option option = find_option(word, size);
    if (option == OPTION_NONE)
        return session_fail_usage(
            session, "unknown option %.*s; see --help, or put -- before an argument that starts with a dash",
            (int)size, word);
    const struct option_form *form = &forms[option];
    struct option_value *value = &session->options[option];
    if (!form->value && word[size])
        return session_fail_usage(session, "%s takes no value", form->name);
    value->text = !form->value ? "" : word[size] ? word + size + 1 : *++*cursor;
    if (!value->text)
        return session_fail_usage(session, "%s needs a value: %s %s", word, word, form->value);
    struct fault fault;
    if (form->parse && form->parse(value->text, &value->number, &fault) < 0)
        return session_fail_usage(session, "%s: %s", form->name, fault.text);
    const char **texts = reallocarray(value->texts, value->count + 1, sizeof *texts);
    if (!texts)
        return session_fail_no_memory(session);
    value->texts = texts;
    texts[value->count++] = value->text;
    return 0;
}

int arguments_parse(struct session *session, char **words) {
    bool options_ended = false;
    session->arguments = words;
    for (char **cursor = words; *cursor; cursor++) {
        const char *word = *cursor;
        int status;
        if (options_ended || word[0] != '-' || !(word[1] == '-' || isalpha((unsigned char)word[1])))
            words[session->argument_count++] = *cursor;
        else if (strcmp(word, "--") == 0)
            options_ended = true;
        else if ((status = take_option(session, &cursor)))
            return status;
    }
    words[session->argument_count] = NULL;
    return 0;
}

static bool is_among(const struct option_use *uses, enum option option) {
    while (uses->option && uses->option != option)
        uses++;
    return uses->option == option;
}

int arguments_check(struct session *session, const struct command *command) {
    for (enum option option = OPTION_NONE + 1; option < OPTION_END; option++)
        if (session->options[option].text && !is_among(common_options, option) &&
            !is_among(command->options, option))
            return session_fail_usage(session, "%s has no option %s; see isoport %s --help", command->name,
                                      forms[option].name, command->name);
    if (session->argument_count < command->fewest)
        return session_fail_usage(session, "an argument is missing; usage: isoport %s %s", command->name,
                                  command->arguments);
    if (session->argument_count > command->most)
        return session_fail_usage(session, "one argument too many: %s; usage: isoport %s%s%s",
                                  session->arguments[command->most], command->name, command->most ? " " : "",
                                  command->arguments);
    return 0;
}

static int print_entry(struct session *session, const char *name, const char *suffix, const char *help) {
    return session_print(session, "  %s %-*s %s", name, 24 - (int)strlen(name), suffix ? suffix : "", help);
}

static int print_options(struct session *session, const struct option_use *uses) {
    int status = 0;
    for (; uses->option && !status; uses++)
        status = print_entry(session, forms[uses->option].name, forms[uses->option].value, uses->help);
    return status;
}

int arguments_print_help(struct session *session, const struct command *command,
                         const struct command *const *commands) {
    int status;
    if (command) {
        const char *words = command->arguments, *after_options = strstr(words, " -- ");
        after_options = after_options ? after_options : words + strlen(words);
        status = session_print(session,
                               "Usage: isoport %s %.*s%s[OPTIONS]%s\n\n%s.\n%s\n\nOptions:", command->name,
                               (int)(after_options - words), words, command->most ? " " : "", after_options,
                               command->summary, command->details);
        if (status || (status = print_options(session, command->options)))
            return status;
        return print_options(session, common_options);
    }
    status = session_print(session, "Usage: isoport COMMAND [ARGUMENTS] [OPTIONS]\n\nCommands:");
    for (; *commands && !status; commands++)
        status = print_entry(session, (*commands)->name, (*commands)->arguments, (*commands)->summary);
    if (status || (status = session_print(session, "\nOptions:")) ||
        (status = print_options(session, common_options)))
        return status;
    return session_print(session,
                         "\nTO is a name or a port id, and ISOLATE a name or an id. Each command has its "
                         "own --help.\nExit status: 0 done, 1 failed, 2 usage or broken JSON, 3 no daemon.");
}

int arguments_timeout(const struct session *session, enum option option, int otherwise) {
    const struct option_value *value = &session->options[option];
    return !value->text ? otherwise : value->number > INT_MAX ? ISO_FOREVER : (int)value->number;
}

int arguments_address(struct session *session, const char *word, iso_address *address) {
    *address = iso_named(word);
    if (!*word || word[strspn(word, "0123456789")])
        return 0;
    errno = 0;
    *address = iso_to(strtoull(word, NULL, 10));
    return errno ? session_fail_usage(session, "%s is too large for an id, and no name is all digits", word)
                 : 0;
}
