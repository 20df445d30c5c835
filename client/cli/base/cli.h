/* One run of the program: what was typed, the connection, the output and the error.
 * A function here or in a command returns 0, or an exit status once it has recorded the error. */
#pragma once

#include "client/cli/base/command.h"
#include "client/cli/base/decode.h"
#include "client/cli/base/text.h"
#include "proto/fault.h"

enum { STATUS_FAILED = 1, STATUS_USAGE = 2, STATUS_NO_DAEMON = 3 };
enum { OUTPUT_BATCH = 64 * 1024 }; /* `output` is flushed once it has this many bytes */

struct option_value {
    const char *text;   /* NULL if the option was not given */
    uint64_t number;    /* a count, bytes or milliseconds */
    const char **texts; /* each that was given, for an option that may be repeated */
    size_t count;
};

struct cli {
    const struct subcommand *command;
    char **arguments; /* after the command's name, without the options; ends with NULL */
    int argument_count;
    struct option_value options[OPTION_END];
    bool reconnects;    /* set before connecting */
    int daemon_wait_ms; /* set before connecting: how long to wait for a daemon, or ISO_FOREVER */
    iso_client *client;
    struct buffer output; /* not yet written to standard output */
    int error_code;       /* of the first error, which is the one reported; 0 ends without a word */
    struct buffer error;
};

/* Errors */

void cli_set_error(struct cli *cli, int code, const char *format, ...) __attribute__((format(printf, 3, 4)));

/* Macros, so that the compiler and the analyser can see that the result is not 0. */
#define cli_fail(cli, code, ...) (cli_set_error(cli, code, __VA_ARGS__), STATUS_FAILED)
#define cli_fail_usage(cli, ...) (cli_set_error(cli, ISO_E_INVALID, __VA_ARGS__), STATUS_USAGE)
#define cli_fail_no_memory(cli) cli_fail(cli, ISO_E_LIMIT, "out of memory")

/* Passes a library function's result. */
int cli_check(struct cli *cli, int result);

/* If the error is that something was not found, adds which listing shows what there is. */
void cli_suggest_listing(struct cli *cli, const char *listing);

/* Writes the error line, and forgets the error. */
void cli_print_error(struct cli *cli);

/* Writes a line to standard error about something that does not end the command. */
void print_warning(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Output */

/* Ends the line that was appended to `output`. Lines are written whole, so a signal leaves no half of one. */
int cli_end_line(struct cli *cli);
int cli_print(struct cli *cli, const char *format, ...) __attribute__((format(printf, 2, 3)));
int cli_print_message(struct cli *cli, const iso_message *message);
int cli_flush(struct cli *cli);

/* Appends one msgpack value to `output`, as JSON. */
int cli_append_json(struct cli *cli, struct reader value);

/* The daemon */

/* Does nothing the second time. */
int cli_connect(struct cli *cli);

/* Connects if need be, and asks for a method that has no params. */
int cli_request(struct cli *cli, const char *method, const struct buffer *params, int timeout_ms,
                iso_message **result);

/* Sends what the library holds back, then sleeps until it has work or `descriptor` has `events`, an error or
 * a hang-up. `ready` says whether the latter. */
int cli_poll(struct cli *cli, int descriptor, short events, bool *ready);

/* Flushes the output, and sleeps until the library has work. Gives up once nobody reads the output. */
int cli_idle(struct cli *cli);

/* Waits for the next message in that way. */
int cli_receive(struct cli *cli, iso_message **message);

static inline void message_cleanup(iso_message **message) {
    iso_message_free(*message);
}
#define scoped_message __attribute__((cleanup(message_cleanup))) iso_message *
