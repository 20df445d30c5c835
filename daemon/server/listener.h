/* Accepts connections, on the loop. libevent's own listener spins when descriptors run out. */
#pragma once

#include "daemon/server/event_loop.h"
#include "daemon/server/socket_file.h"

struct listener {
    struct event_loop *loop;

    struct lock lock; /* guards `file`, and changes to `accepting` */
    struct socket_file file;
    int accepting; /* the socket that the loop watches, which lags behind `file.socket` at a restore */
    struct timer catch_up; /* tells the loop to switch to `file.socket` */

    struct event *acceptable;
    struct event *pid_asked; /* watches the pid socket; NULL while another process has that socket's name */
    struct timer retry;      /* ends a pause in accepting */
    uint64_t accepted_at;    /* when the last client was accepted, or 0 */
    bool is_starved;         /* the last accept failed for lack of something, which the log has been told */
};

/* Listens on the socket that systemd passed in, or else on the service's socket_path. */
int listener_open(struct listener *listener, struct event_loop *loop, struct fault *fault);

/* From any thread: makes the socket's file again if it has been deleted, and logs that or why it cannot. */
void listener_restore(struct listener *listener);

/* Before a close: takes those who have connected already. On an inherited socket they wait for the next
 * daemon instead. */
void listener_accept_the_last(struct listener *listener);

void listener_close(struct listener *listener);

/* For a daemon that fails to start: sends that error to the clients in the backlog of the socket that systemd
 * passed in, if there is one. They would otherwise wait for their timeouts, and fill the backlog. */
void listener_refuse_backlog(void);
