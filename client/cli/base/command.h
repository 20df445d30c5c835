/* The shape of a command. To add one, define a `struct command` in the file of its group, declare it here
 * and list it in main.c. A new option is a constant here and a row in arguments.c. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum option {
    OPTION_NONE,
    OPTION_SOCKET, /* every command takes these three */
    OPTION_HELP,
    OPTION_VERSION,
    OPTION_COUNT,
    OPTION_FILTER,
    OPTION_FOR,
    OPTION_GRANT,
    OPTION_INTERVAL,
    OPTION_JOBS,
    OPTION_JSON,
    OPTION_LIMIT,
    OPTION_MEMORY,
    OPTION_NAME,
    OPTION_PAUSED,
    OPTION_POOL,
    OPTION_REPLY,
    OPTION_SORT,
    OPTION_TEXT,
    OPTION_TIMELINE,
    OPTION_TIMEOUT,
    OPTION_TOPIC,
    OPTION_WAIT,
    OPTION_END,
};

struct option_help {
    enum option option;
    const char *help;
};

struct cli;

struct subcommand {
    const char *name;
    const char *arguments;  /* for people, such as "FILE [JSON]" */
    int min_args, max_args; /* arguments */
    const char *summary, *details;
    const char *listing;           /* shows what its first argument may name; or NULL */
    struct option_help options[8]; /* up to the first OPTION_NONE */
    /* Gives the exit status. */
    int (*run)(struct cli *cli);
};

extern const struct subcommand post_command, call_command;
extern const struct subcommand listen_command, serve_command, lookup_command, watch_command;
extern const struct subcommand run_command, spawn_command;
extern const struct subcommand pause_command, resume_command, ping_command, stop_command, kill_command;
extern const struct subcommand start_command, reload_command;
extern const struct subcommand ports_command, names_command, isolates_command, clients_command,
    status_command;
extern const struct subcommand inspect_command, top_command, trace_command, events_command, graph_command,
    metrics_command, nodes_command;
