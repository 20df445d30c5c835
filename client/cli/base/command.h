/* Describes a subcommand. To add one, define a `struct subcommand` in the folder of its area, and declare and
 * list it in main.c. A new option needs a constant here and a row in `option_specs` in arguments.c. */
#pragma once

#include <stdbool.h>

enum option {
    OPTION_NONE,
    OPTION_SOCKET, /* every command takes these three */
    OPTION_HELP,
    OPTION_VERSION,
    OPTION_ATTEMPTS,
    OPTION_AWAIT,
    OPTION_BACKOFF,
    OPTION_CANCEL,
    OPTION_CAPTURE,
    OPTION_CLEAR,
    OPTION_COUNT,
    OPTION_DELAY,
    OPTION_DELETE,
    OPTION_DESCENDANTS,
    OPTION_FILTER,
    OPTION_FOR,
    OPTION_FORCE,
    OPTION_GRANT,
    OPTION_INTERVAL,
    OPTION_JOBS,
    OPTION_JSON,
    OPTION_KEEP,
    OPTION_KEY,
    OPTION_LIMIT,
    OPTION_MAX_SIZE,
    OPTION_MEMORY,
    OPTION_METHOD,
    OPTION_NAME,
    OPTION_ORDERED,
    OPTION_PAUSED,
    OPTION_POOL,
    OPTION_REPLY,
    OPTION_RETAIN,
    OPTION_RETRY,
    OPTION_SORT,
    OPTION_STREAM,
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
    const char *arguments; /* as --help shows them, such as "FILE [JSON]" */
    int min_args, max_args;
    const char *summary, *details;
    const void *context;           /* for a `run` that several commands share */
    const char *listing;           /* the command to suggest if the argument is not found; or NULL */
    bool has_json_errors;          /* --json makes its error a JSON object */
    struct option_help options[9]; /* up to the first OPTION_NONE */
    int (*run)(struct cli *cli);   /* returns the exit status */
};
