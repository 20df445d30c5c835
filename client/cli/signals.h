/* The signals that end a command. The kernel drops a signal that PID 1 has no handler for, so as the first
 * process of a container the command stands in for the default action, and exits as a shell would report it.
 */
#pragma once

/* Call this first in main. */
void signals_init(void);

/* Use this in place of SIG_DFL, for a signal that ends the process. A signal handler may call it. */
void signals_restore_default(int number);
