/* Runs the daemon's event loop, which watches the sockets, expires the timers and handles the signals. */
#pragma once

#include "daemon/server/shutdown.h"

/* Serves until SIGTERM or SIGINT, and then stops gracefully (shutdown.h), which a second signal cuts short.
 * It can fail only at the start. A socket that systemd passes in replaces the service's socket_path.
 * Unless it fails, it sets `*deadlines`. */
int server_run(struct service *service, struct exit_deadlines *deadlines, struct fault *fault);
