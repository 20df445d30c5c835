/* Runs the daemon's event loop, which watches the sockets, expires the timers and handles the signals. */
#pragma once

#include "daemon/service/service.h"

/* Serves until SIGTERM or SIGINT, and then stops gracefully (shutdown.h), which a second signal cuts short.
 * It can fail only at the start. A socket that systemd passes in replaces the service's socket_path. */
int server_run(struct service *service, struct fault *fault);
