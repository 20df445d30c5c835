/* Accepts clients' connections, on the event loop. libevent's own listener spins when descriptors run out. */
#pragma once

#include "daemon/connection/transport/event_loop.h"
#include "daemon/server/socket_file.h"

struct listener {
    struct event_loop *loop;

    struct lock lock; /* guards `file`, and changes to `watched_socket` */
    struct socket_file file;
    int watched_socket;        /* what the loop accepts on; after a restore it lags behind `file.socket` */
    struct timer switch_timer; /* makes the loop switch to `file.socket` */

    struct event *accept_event;
    struct event *pid_event; /* for the pid socket; NULL while another process has that socket's name */
    struct timer retry;      /* ends a pause in accepting */
    uint64_t accepted_at;    /* when the last client was accepted, or 0 */
    bool is_starved;         /* the last accept lacked descriptors or memory, and that has been logged */
};

/* Listens on the socket that systemd passed in, or else on the service's socket_path. */
int listener_open(struct listener *listener, struct event_loop *loop, struct fault *fault);
void listener_close(struct listener *listener);

/* Makes the socket file again if it has been deleted, and logs the outcome. Any thread may call this. */
void listener_restore(struct listener *listener);

/* Accepts the clients that wait in the backlog, before listener_close. On a socket that systemd passed in it
 * does nothing, since those clients can wait for the next daemon. */
void listener_accept_backlog(struct listener *listener);

/* For a daemon that fails to start: sends that error to the clients in the backlog of the socket that systemd
 * passed in, if there is one. They would otherwise wait for their timeouts, and fill the backlog. */
void listener_refuse_backlog(void);
