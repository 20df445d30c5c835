/* The listening socket's place in the file system. One thread at a time. */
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
    struct stat bound; /* the file that bind made, to tell it from another at the same path */
    /* How each folder of the path was at the start, by the position of the slash that follows its name. */
    struct folder_access folders[SOCKET_PATH_SIZE];
};

/* Listens on `path`, replacing a socket that nobody listens on, and nothing else. Call it before other
 * threads make files, since it sets the umask for a moment. */
int socket_file_open(struct socket_file *file, const char *path, struct fault *fault);

/* Takes a socket that listens already. Its file stays its maker's. */
int socket_file_inherit(struct socket_file *file, int socket, struct fault *fault);

enum socket_file_state socket_file_check(const struct socket_file *file);

/* Makes again whichever of the folders, the lock file and the socket's file have been deleted, unless another
 * program has taken the path. A socket cannot be bound twice, so `file->socket` may be a new one afterwards.
 * The caller must then close the former. */
int socket_file_restore(struct socket_file *file, struct fault *fault);

/* Removes the files that are still its own. */
void socket_file_close(struct socket_file *file);
