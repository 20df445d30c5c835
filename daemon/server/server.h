/* The daemon's one event loop: it watches the sockets, rings core's timers and takes the signals. */
#pragma once

#include "daemon/service/service.h"

/* Serves until SIGTERM or SIGINT, then gives isolates a while to stop and clients a while to read, and ends
 * every connection. A second signal cuts that short. It fails only at the start. A socket that systemd passes
 * in replaces the service's socket_path. */
int server_run(struct service *service, struct fault *fault);
