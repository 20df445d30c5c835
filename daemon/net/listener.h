/* Accepts connections, on the loop. libevent's own listener spins when descriptors run out. */
#pragma once

#include "daemon/net/network.h"
#include "daemon/net/socket_file.h"

struct listener {
    struct network *network;
    struct socket_file file;
    struct event *acceptable;
    struct alarm retry; /* ends a pause in accepting */
    bool is_starved;    /* the last accept failed for lack of something, which the log has been told */
};

/* Listens on the socket that systemd passed in, or else on the service's socket_path. */
int listener_open(struct listener *listener, struct network *network, struct fault *fault);

/* Before a close: takes those who have connected already. On an inherited socket they wait for the next
 * daemon instead. */
void listener_accept_the_last(struct listener *listener);

void listener_close(struct listener *listener);
