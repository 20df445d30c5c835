/* Where an isolate's output goes. A console is a port of whoever ran a script: it gets what that script and
 * its descendants print, and they all end when the script does or the port closes. Without one, output is
 * logged. */
#pragma once

#include "daemon/isolate/isolate.h"

/* The isolate's runner: prints one line of any bytes. To a console this is a send that waits for as long as
 * it takes, with send_post's results; if the caller cannot wait, it is refused only at twice the mailbox's
 * size. To the log it always succeeds, but lines past a bounded rate are dropped and counted. */
int console_print(struct isolate *isolate, const char *line, size_t size, bool can_wait,
                  struct blocked_send **waiting, struct fault *fault);

/* Any thread: an uncaught error goes to the log, console or not. */
void console_log_error(struct isolate *isolate, const char *text, const char *traceback, bool is_fatal);

/* For the rest of core, with the registry held. */
int console_open(struct isolate *root, struct port *port, struct fault *fault);
void console_inherit(struct isolate *child, struct isolate *parent);
void console_report_error(struct isolate *isolate, const char *text, const char *traceback);

/* The isolate has ended. If it was a console's root, the others are kill_queue. */
void console_leave(struct isolate *isolate, const char *reason);

/* Dooms every isolate whose console is this port of a client's. */
void console_close_port(struct port *port);
