/* What systemd passes in, and what it is told. With no systemd, or built without its library, nothing is
 * passed in and nobody is told. */
#pragma once

#include "proto/fault.h"

#include <stdint.h>

/* The listening Unix stream socket that the process was started with, or -1 if it was given none. */
int systemd_take_socket(int *socket, struct fault *fault);

/* How often the watchdog wants SYSTEMD_ALIVE, or 0 if there is none. */
uint64_t systemd_watchdog_microseconds(void);

enum systemd_news { SYSTEMD_READY, SYSTEMD_RELOADING, SYSTEMD_STOPPING, SYSTEMD_ALIVE };

void systemd_tell(enum systemd_news news);
