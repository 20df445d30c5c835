/* The listening socket's place in the file system. */
#pragma once

#include "proto/fault.h"

#include <stdbool.h>
#include <sys/un.h>

struct socket_file {
    struct sockaddr_un address;
    int socket, lock;
    bool is_inherited;
};

/* Whether it is a socket's file that no process has open, as a daemon that was killed leaves behind. */
bool socket_file_is_stale(const struct sockaddr_un *address);

/* Listens on `path`, replacing a socket that nobody listens on, and nothing else. Call it before there are
 * threads, since it sets the umask for a moment. */
int socket_file_open(struct socket_file *file, const char *path, struct fault *fault);

/* Takes a socket that listens already. Its file stays its maker's. */
int socket_file_inherit(struct socket_file *file, int socket, struct fault *fault);

/* Removes the file, unless it is inherited. */
void socket_file_close(struct socket_file *file);
