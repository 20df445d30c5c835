/* Prints a line for each message that comes to the port of `listen` or `subscribe`. A message is finished
 * only when its whole line has been written to standard output. Lines are written in batches, so each message
 * is kept until then. If the command ends first, the message goes back to the daemon. */
#pragma once

#include "client/cli/messaging/named_port.h"

/* Appends a message's line to `cli->output`, without the line end. */
typedef int line_format(struct cli *cli, const iso_message *message);

/* Prints until --count messages have come, a signal interrupts, or something fails. `reply` is the answer to
 * every call, and calls fail if it is empty. Call signals_interrupt_on_stop before the port gets its name. */
int printer_run(struct cli *cli, struct named_port *port, line_format *format, const struct buffer *reply);
