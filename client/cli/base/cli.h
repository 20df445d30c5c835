/* The state of one run of the program: the command line, the connection, buffered output and the first error.
 * Throughout client/cli, a function that takes a `struct cli` and returns an int returns 0 on success. On
 * failure it records the error in the struct and returns an exit status. */
#pragma once

#include "client/cli/base/command.h"
#include "client/cli/base/decode.h"
#include "client/cli/base/text.h"
#include "proto/fault.h"

#include <poll.h>
#include <signal.h>

enum { STATUS_FAILED = 1, STATUS_USAGE = 2, STATUS_NO_DAEMON = 3 };
enum { OUTPUT_BATCH = 64 * 1024 }; /* `output` is flushed once it has this many bytes */

struct option_value {
    const char *text;   /* NULL if the option was not given */
    uint64_t number;    /* a count, bytes or milliseconds */
    const char **texts; /* every value, for an option that may be repeated */
    size_t count;
};

struct cli {
    const struct subcommand *command;
    char **arguments; /* after the command's name, without the options; ends with NULL */
    int argument_count;
    struct option_value options[OPTION_END];
    unsigned connect_flags; /* set before connecting: the flags of iso_options */
    int daemon_wait_ms;     /* set before connecting: how long to wait for a daemon, or ISO_FOREVER */
    iso_client *client;
    struct buffer output; /* not yet written to standard output */
    uint64_t written;     /* how many bytes have been written there */
    int error_code;       /* of the first error; if it is 0, the program exits with no message */
    struct buffer error;
    iso_message *failed_result; /* the result that the error came from, for an error in JSON; or NULL */
};

/* Errors */

/* Records an error, unless an earlier error is recorded. */
void cli_set_error(struct cli *cli, int code, const char *format, ...) __attribute__((format(printf, 3, 4)));

/* These record an error and return an exit status. As macros, they let the analyser see that it is not 0. */
#define cli_fail(cli, code, ...) (cli_set_error(cli, code, __VA_ARGS__), STATUS_FAILED)
#define cli_fail_usage(cli, ...) (cli_set_error(cli, ISO_E_INVALID, __VA_ARGS__), STATUS_USAGE)
#define cli_fail_no_memory(cli) cli_fail(cli, ISO_E_LIMIT, "out of memory")

static inline int exit_status_of(int code) {
    return code == ISO_E_DISCONNECTED ? STATUS_NO_DAEMON : STATUS_FAILED;
}

/* Converts the result of a libisoport function to an exit status, and records the library's error. */
int cli_check(struct cli *cli, int result);

/* If the recorded error is ISO_E_NOT_FOUND, adds the advice to run `isoport LISTING`. */
void cli_suggest_listing(struct cli *cli, const char *listing);

/* Writes the recorded error, if there is one, to standard error, and clears it. */
void cli_print_error(struct cli *cli);

/* Writes a line to standard error about something that does not end the command. */
void print_warning(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Output */

/* Ends the line in `output`, and flushes a full batch. A flush here never leaves half a line unwritten. */
int cli_end_line(struct cli *cli);
int cli_print(struct cli *cli, const char *format, ...) __attribute__((format(printf, 2, 3)));
int cli_print_message(struct cli *cli, const iso_message *message);

/* Writes `output`, and empties it even if that fails. It fails at once if signals_interrupted. */
int cli_flush(struct cli *cli);

/* Appends one msgpack value to `output`, as JSON. */
int cli_append_json(struct cli *cli, struct reader value);

/* The daemon */

/* Connects to the daemon, unless `cli` is already connected. */
int cli_connect(struct cli *cli);

/* Connects if necessary, requests `method` and waits for its result. `params` and `result` may be NULL. */
int cli_request(struct cli *cli, const char *method, const struct buffer *params, int timeout_ms,
                iso_message **result);

/* Sends what libisoport has buffered, then sleeps until libisoport has work, `other` is ready, a signal
 * arrives, or `max_wait_ms` (or ISO_FOREVER) has passed. `mask` is NULL, or the signal mask for the sleep. */
int cli_poll(struct cli *cli, struct pollfd *other, int max_wait_ms, const sigset_t *mask);

/* Flushes the output, and sleeps as cli_poll does. Fails if standard output loses its reader. */
int cli_idle(struct cli *cli, int max_wait_ms, const sigset_t *mask);

/* Returns the next message, and calls cli_idle whenever none is waiting. */
int cli_receive(struct cli *cli, iso_message **message);

static inline void message_cleanup(iso_message **message) {
    iso_message_free(*message);
}
#define scoped_message __attribute__((cleanup(message_cleanup))) iso_message *
