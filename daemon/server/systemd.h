/* Socket activation and sd_notify. These do nothing outside systemd, or in a build without libsystemd. */
#pragma once

#include "proto/fault.h"

#include <stddef.h>
#include <stdint.h>

/* Sets `*socket` to the listening Unix stream socket that systemd passed in, or to -1 if there is none. */
int systemd_take_socket(int *socket, struct fault *fault);

/* Sets `path` to the path of that socket. It is empty if there is none, or the socket is unusable. */
void systemd_find_socket_path(char *path, size_t size);

/* How often to send SYSTEMD_WATCHDOG, or 0 if the unit has no watchdog. */
uint64_t systemd_watchdog_microseconds(void);

enum systemd_state { SYSTEMD_READY, SYSTEMD_RELOADING, SYSTEMD_WATCHDOG };

void systemd_notify(enum systemd_state state);

/* Announces the stop, and asks systemd to allow for `stop_timeout`, even if the unit's own timeout is less.
 */
void systemd_notify_stopping(uint64_t stop_timeout_ms);

/* Between these two, a thread asks systemd every second to put off its timeout. They are for the main thread,
 * around a wait that must not be cut short. */
void systemd_begin_long_wait(void);
void systemd_end_long_wait(void);
