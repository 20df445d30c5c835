/* The pid socket tells who serves a socket path, even after the socket's file or its folder has been deleted.
 *
 * It is an abstract Unix socket, which has no file to delete, and is named after the path. The daemon answers
 * each connection with one byte, a `socket_file_state`, and the kernel supplies the pid. Any local user can
 * take the name first, so the answer is only ever used to word an error. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>
#include <sys/un.h>

enum socket_file_state {
    SOCKET_FILE_UNKNOWN, /* no daemon answered */
    SOCKET_FILE_INTACT = 'I',
    SOCKET_FILE_DELETED = 'D',         /* a reload recreates the file */
    SOCKET_FILE_DELETED_SYSTEMD = 'S', /* only systemd can recreate the file */
};

struct socket_owner {
    enum socket_file_state state;
    pid_t pid; /* 0 if the daemon is not visible from this PID namespace */
    uid_t uid;
};

/* Opens the pid socket of the daemon that listens on `address`. Returns a non-blocking descriptor, or -1. */
int pid_socket_listen(const struct sockaddr_un *address);

/* Answers every connection that is waiting. */
void pid_socket_answer(int pid_socket, enum socket_file_state state);

/* Asks who serves `address`. Returns at once if no daemon does, or after a second if it is frozen. */
struct socket_owner pid_socket_ask(const struct sockaddr_un *address);

static inline bool socket_owner_lost_file(struct socket_owner owner) {
    return owner.state == SOCKET_FILE_DELETED || owner.state == SOCKET_FILE_DELETED_SYSTEMD;
}

struct socket_owner_text {
    char text[320];
};

/* Returns a name such as "isoportd (pid 812, uid 998)". */
struct socket_owner_text socket_owner_name(struct socket_owner owner);

/* Returns the error text for a daemon whose socket file was deleted, with how to get the file back. */
struct socket_owner_text socket_owner_explain_lost_file(struct socket_owner owner,
                                                        const struct sockaddr_un *address);
