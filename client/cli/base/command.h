/* The shape of a command. To add one, define a `struct command` in the file of its group, declare it here
 * and list it in main.c. A new option is a constant here and a row in arguments.c. */
#pragma once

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
    const void *context;           /* for a `run` that several commands share */
    const char *listing;           /* shows what its first argument may name; or NULL */
    struct option_help options[8]; /* up to the first OPTION_NONE */
    /* Gives the exit status. */
    int (*run)(struct cli *cli);
};
