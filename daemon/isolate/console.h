/* Where an isolate's output goes. A console is a port of the client that runs a script in the foreground. It
 * gets what that script and its descendants print, and they all end when the script ends or the port closes.
 * The output of an isolate without a console goes to the log. */
#pragma once

#include "daemon/isolate/isolate.h"

/* For the isolate's runner: prints one line of any bytes. To a console this is a send with no timeout, and
 * with the outcomes of send_post. If the caller cannot wait, it may overflow the mailbox instead. Printing to
 * the log always succeeds, but lines past a limited rate are dropped and counted. */
int console_print(struct isolate *isolate, const char *line, size_t size, bool can_wait,
                  struct blocked_send **blocked, struct fault *fault);

/* Logs an uncaught error, whether or not the isolate has a console. Any thread may call it. */
void console_log_error(struct isolate *isolate, const char *text, const char *traceback, bool is_fatal);

/* Logs an error that failed only its message, but that points to a bug in the isolate's code. */
void console_log_bug(struct isolate *isolate, const char *text, const char *traceback);

/* The rest need the registry. */
int console_open(struct isolate *root, struct port *port, struct fault *fault);
void console_inherit(struct isolate *child, struct isolate *parent);
void console_report_error(struct isolate *isolate, const char *text, const char *traceback);

/* The isolate is dying of an error that no listener or caller has received. */
void console_count_unreceived_error(struct isolate *isolate);

/* The isolate has ended. If the console was opened for it, the console is told how, and the other isolates on
 * it are killed. `cause` may be NULL. */
void console_leave(struct isolate *isolate, enum end_reason reason, const char *reason_name,
                   const char *cause);

/* A client's port is closing. If it is a console, its isolates are killed. */
void console_close_port(struct port *port);
