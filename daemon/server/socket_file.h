/* The daemon's listening socket, with its file, lock file and folders. The caller does any locking. */
#pragma once

#include "proto/fault.h"
#include "proto/pid_socket.h"

#include <stdbool.h>
#include <sys/stat.h>
#include <sys/un.h>

enum { SOCKET_PATH_SIZE = sizeof((struct sockaddr_un){0}).sun_path };

struct folder_access {
    mode_t mode;
    uid_t uid;
    gid_t gid;
};

struct socket_file {
    struct sockaddr_un address;
    int socket, lock;
    bool is_inherited;
    struct stat bound; /* the file that bind made, to tell it from another file at the same path */
    /* Each folder's owner and mode at the start, indexed by the position of the slash after its name. */
    struct folder_access folders[SOCKET_PATH_SIZE];
};

/* Listens on `path`. It replaces a stale socket file, but no other file. Call this before other threads make
 * files, since it changes the umask for a moment. */
int socket_file_open(struct socket_file *file, const char *path, struct fault *fault);

/* Adopts a listening socket from systemd. The daemon never removes or restores that socket's file. */
int socket_file_inherit(struct socket_file *file, int socket, struct fault *fault);

enum socket_file_state socket_file_check(const struct socket_file *file);

/* Makes the folders, the lock file and the socket file again where they have been deleted, unless another
 * program has taken the path. A socket cannot be bound twice, so `file->socket` may change, and the caller
 * must then close the old socket. */
int socket_file_restore(struct socket_file *file, struct fault *fault);

/* Closes the socket, and removes the socket file and the lock file unless they have been replaced. */
void socket_file_close(struct socket_file *file);
