/* One run of the program: what was typed, the connection, the output and the error.
 * A function here or in a command returns 0, or an exit status once it has recorded the error. */
#pragma once

#include "client/cli/command.h"
#include "client/lib/isoport.h"
#include "proto/buffer.h"
#include "proto/fault.h"

enum { STATUS_FAILED = 1, STATUS_USAGE = 2, STATUS_NO_DAEMON = 3 };

struct option_value {
    const char *text;   /* NULL if the option was not given */
    uint64_t number;    /* a count, bytes or milliseconds */
    const char **texts; /* each that was given, for an option that may be repeated */
    size_t count;
};

struct session {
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

void session_record(struct session *session, int code, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* Macros, so that the compiler and the analyser can see that the result is not 0. */
#define session_fail(session, code, ...) (session_record(session, code, __VA_ARGS__), STATUS_FAILED)
#define session_fail_usage(session, ...) (session_record(session, ISO_E_INVALID, __VA_ARGS__), STATUS_USAGE)
#define session_fail_no_memory(session) session_fail(session, ISO_E_LIMIT, "out of memory")

/* Passes a library function's result. */
int session_check(struct session *session, int result);

/* If the error is that something was not found, adds which listing shows what there is. */
void session_suggest_listing(struct session *session, const char *listing);

/* Writes the error line, and forgets the error. */
void session_report(struct session *session);

/* Writes a line to standard error about something that does not end the command. */
void print_warning(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Output */

/* Ends the line that was appended to `output`. Lines are written whole, so a signal leaves no half of one. */
int session_end_line(struct session *session);
int session_print(struct session *session, const char *format, ...) __attribute__((format(printf, 2, 3)));
int session_print_message(struct session *session, const iso_message *message);
int session_flush(struct session *session);

/* The daemon */

/* Does nothing the second time. */
int session_connect(struct session *session);

/* Connects if need be, and asks for a method that has no params. */
int session_ask(struct session *session, const char *method, int timeout_ms, iso_message **result);

/* Sends what the library holds back, then sleeps until it has work or `descriptor` has `events`, an error or
 * a hang-up. `ready` says whether the latter. */
int session_sleep(struct session *session, int descriptor, short events, bool *ready);

/* Flushes the output, and sleeps until the library has work. Gives up once nobody reads the output. */
int session_idle(struct session *session);

/* Waits for the next message in that way. */
int session_receive(struct session *session, iso_message **message);

static inline void message_release(iso_message **message) {
    iso_message_free(*message);
}
#define scoped_message __attribute__((cleanup(message_release))) iso_message *
