/* Handles the signals that end a command. The kernel drops a signal for which PID 1 has no handler. So as the
 * first process of a container, the command imitates the default action: it exits with 128 + the signal. */
#pragma once

#include <stdbool.h>

/* Call this first in main. */
void signals_init(void);

/* Sets a fatal signal to SIG_DFL, or for PID 1 to the imitation. A signal handler may call this. */
void signals_restore_default(int number);

/* Installs `handler` for SIGINT, SIGTERM and SIGHUP, for a command that finishes its work before it exits.
 * `handler` must call signals_set_stop_deadline. */
void signals_catch_stops(void (*handler)(int));

/* Exits with 128 + `number` 5 s after the first call, in case the command is blocked on its output or on the
 * daemon. This takes over SIGALRM. `before_exit` may be NULL, and runs in a signal handler. */
void signals_set_stop_deadline(int number, void (*before_exit)(void));

/* The command has made progress, so those 5 s start again if they are running. */
void signals_extend_stop_deadline(void);

/* For a command that has messages to return before it dies of SIGINT, SIGTERM or SIGHUP. Such a signal then
 * interrupts a blocking system call, makes signals_interrupted true, and sets the stop deadline. A second one
 * is fatal at once. A signal that is ignored stays ignored. */
void signals_interrupt_on_stop(void);
bool signals_interrupted(void);

/* Dies of the signal that interrupted the command, if any did. Call this last in main. */
void signals_die_if_interrupted(void);
