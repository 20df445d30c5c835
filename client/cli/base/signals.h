/* The signals that end a command. The kernel drops a signal that PID 1 has no handler for, so as the first
 * process of a container the command stands in for the default action, and exits as a shell would report it.
 */
#pragma once

/* Call this first in main. */
void signals_init(void);

/* Use this in place of SIG_DFL, for a signal that ends the process. A signal handler may call it. */
void signals_restore_default(int number);

/* For a command that finishes its work before it stops. `handler` gets SIGINT, SIGTERM and SIGHUP, and must
 * call signals_set_stop_deadline. */
void signals_catch_stops(void (*handler)(int));

/* Ends the process 5 s after the first call, as the signal `number` would have, in case the command is stuck
 * on its output or on the daemon. It takes over SIGALRM. `before_exit` is NULL, or runs in a signal handler.
 */
void signals_set_stop_deadline(int number, void (*before_exit)(void));
