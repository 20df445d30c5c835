#include "daemon/net/socket_file.h"

#include "proto/socket_path.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

struct lock_path {
    char text[sizeof(struct sockaddr_un) + sizeof ".lock"];
};

static struct lock_path lock_path_of(const struct socket_file *file) {
    struct lock_path path;
    snprintf(path.text, sizeof path.text, "%s.lock", file->address.sun_path);
    return path;
}

static int cannot_listen(const struct socket_file *file, struct fault *fault) {
    return fault_set(fault, ISO_E_FAILED, "cannot listen on %s: %m; give another path with --socket",
                     file->address.sun_path);
}

static int in_use(const struct socket_file *file, const char *by_whom, struct fault *fault) {
    return fault_set(fault, ISO_E_EXISTS,
                     "%s already listens on %s; stop it, or give another path with --socket", by_whom,
                     file->address.sun_path);
}

/* Whatever the umask, other users must reach the socket. */
static int make_system_folder(struct fault *fault) {
    if (mkdir(SYSTEM_SOCKET_FOLDER, 0755) == 0)
        chmod(SYSTEM_SOCKET_FOLDER, 0755);
    else if (errno != EEXIST)
        return fault_set(fault, ISO_E_FAILED,
                         "cannot make %s: %m; for a daemon of your own, set $ISOPORT_SOCKET to another path",
                         SYSTEM_SOCKET_FOLDER);
    return 0;
}

/* Probing a stale socket and then removing it is a race between daemons, so each first holds PATH.lock. */
static int take_lock(struct socket_file *file, struct fault *fault) {
    struct lock_path path = lock_path_of(file);
    for (;;) {
        int lock = open(path.text, O_RDONLY | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0600);
        if (lock < 0)
            return cannot_listen(file, fault);
        struct stat status;
        if (flock(lock, LOCK_EX | LOCK_NB) || fstat(lock, &status)) {
            int error =
                errno == EWOULDBLOCK ? in_use(file, "another isoportd", fault) : cannot_listen(file, fault);
            close(lock);
            return error;
        }
        if (status.st_nlink) {
            file->lock = lock;
            return 0;
        }
        close(lock); /* a daemon that was leaving removed it under our hands */
    }
}

bool socket_file_is_stale(const struct sockaddr_un *address) {
    struct stat file;
    if (lstat(address->sun_path, &file) || !S_ISSOCK(file.st_mode))
        return false;
    /* A datagram socket is refused by the type of a listener, which so never sees the probe. */
    int probe = socket(AF_UNIX, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (probe < 0)
        return false;
    bool is_refused =
        connect(probe, (const struct sockaddr *)address, sizeof *address) && errno == ECONNREFUSED;
    close(probe);
    return is_refused;
}

static int clear_path(const struct socket_file *file, struct fault *fault) {
    const char *path = file->address.sun_path;
    struct stat status;
    if (lstat(path, &status))
        return 0;
    if (!S_ISSOCK(status.st_mode))
        return fault_set(fault, ISO_E_EXISTS,
                         "%s exists and is not a socket; move it, or give another path with --socket", path);
    if (!socket_file_is_stale(&file->address))
        return in_use(file, "another program", fault);
    return unlink(path) ? cannot_listen(file, fault) : 0;
}

static int start_listening(struct socket_file *file, struct fault *fault) {
    int listener = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (listener < 0)
        return cannot_listen(file, fault);
    mode_t mask = umask(0111); /* anyone may knock: the daemon decides by peer credentials */
    int failed = bind(listener, (const struct sockaddr *)&file->address, sizeof file->address);
    umask(mask);
    if (failed || listen(listener, SOMAXCONN)) {
        int error = cannot_listen(file, fault);
        close(listener);
        return error;
    }
    file->socket = listener;
    return 0;
}

int socket_file_open(struct socket_file *file, const char *path, struct fault *fault) {
    *file = (struct socket_file){.socket = -1, .lock = -1};
    int error = socket_address(&file->address, path, fault);
    if (!error && strcmp(path, SYSTEM_SOCKET_PATH) == 0)
        error = make_system_folder(fault);
    if (!error)
        error = take_lock(file, fault);
    if (!error)
        error = clear_path(file, fault);
    if (!error)
        error = start_listening(file, fault);
    if (error)
        socket_file_close(file);
    return error;
}

int socket_file_inherit(struct socket_file *file, int socket, struct fault *fault) {
    *file = (struct socket_file){.socket = socket, .lock = -1, .is_inherited = true};
    socklen_t size = sizeof file->address - 1; /* so that the path ends in a zero */
    if (getsockname(socket, (struct sockaddr *)&file->address, &size) || fcntl(socket, F_SETFL, O_NONBLOCK))
        return fault_set(fault, ISO_E_FAILED, "cannot use the socket that was passed in: %m");
    if (!*file->address.sun_path)
        return fault_set(
            fault, ISO_E_INVALID,
            "the socket that was passed in is abstract, and clients need a path; the socket unit "
            "must have ListenStream=PATH");
    return 0;
}

void socket_file_close(struct socket_file *file) {
    if (file->socket >= 0) {
        if (!file->is_inherited)
            unlink(file->address.sun_path);
        close(file->socket);
    }
    if (file->lock >= 0) {
        unlink(lock_path_of(file).text);
        close(file->lock);
    }
    file->socket = file->lock = -1;
}
