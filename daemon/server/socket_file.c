#include "daemon/server/socket_file.h"

#include "daemon/base/log.h"
#include "daemon/sockets/address.h"
#include "proto/socket_path.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

enum { SOCKET_MODE = 0666 }; /* anyone may connect: the daemon decides by peer credentials */

struct lock_path {
    char text[sizeof(struct sockaddr_un) + sizeof ".lock"];
};

static struct lock_path lock_path_of(const struct socket_file *file) {
    struct lock_path path;
    snprintf(path.text, sizeof path.text, "%s.lock", file->address.sun_path);
    return path;
}

/* These two errors give no advice, since the advice differs between a start and a reload. */
static int cannot_listen(const struct socket_file *file, struct fault *fault) {
    return fault_set(fault, ISO_E_FAILED, "cannot listen on %s: %m", file->address.sun_path);
}

static int in_use(const struct socket_file *file, const char *by_whom, struct fault *fault) {
    return fault_set(fault, ISO_E_EXISTS, "%s already listens on %s", by_whom, file->address.sun_path);
}

static bool holds_lock_file(const struct socket_file *file) {
    struct stat lock;
    return file->lock >= 0 && fstat(file->lock, &lock) == 0 && is_same_file(lock_path_of(file).text, &lock);
}

/* Makes the folder with mode 0755 whatever the umask is, since other users must reach the socket. */
static int make_system_folder(struct fault *fault) {
    if (mkdir(SYSTEM_SOCKET_FOLDER, 0755) == 0)
        chmod(SYSTEM_SOCKET_FOLDER, 0755);
    else if (errno != EEXIST)
        return fault_set(fault, ISO_E_FAILED,
                         "cannot make %s: %m; for a daemon of your own, set $ISOPORT_SOCKET to another path",
                         SYSTEM_SOCKET_FOLDER);
    return 0;
}

/* Locks PATH.lock. Without that, two daemons could both find the socket stale, and both remove it. */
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
            if (file->lock >= 0)
                close(file->lock);
            file->lock = lock;
            return 0;
        }
        close(lock); /* a daemon that was stopping has just removed the file */
    }
}

static int remove_stale_socket(const struct socket_file *file, struct fault *fault) {
    const char *path = file->address.sun_path;
    struct stat status;
    if (lstat(path, &status))
        return 0;
    if (!S_ISSOCK(status.st_mode))
        return fault_set(fault, ISO_E_EXISTS, "%s exists and is not a socket", path);
    if (!unix_socket_is_stale(&file->address))
        return in_use(file, "another program", fault);
    return unlink(path) ? cannot_listen(file, fault) : 0;
}

static int start_listening(struct socket_file *file, struct fault *fault) {
    int listener = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (listener < 0)
        return cannot_listen(file, fault);
    struct stat bound;
    if (bind(listener, (const struct sockaddr *)&file->address, sizeof file->address) ||
        lstat(file->address.sun_path, &bound) || listen(listener, SOMAXCONN)) {
        int error = cannot_listen(file, fault);
        close(listener);
        return error;
    }
    file->socket = listener;
    file->bound = bound;
    return 0;
}

/* Whether a folder's name ends at position `end` of the path. If so, `folder` gets the path up to there. */
static bool folder_ending_at(const struct socket_file *file, size_t end, char folder[SOCKET_PATH_SIZE]) {
    if (!end || file->address.sun_path[end] != '/')
        return false;
    snprintf(folder, SOCKET_PATH_SIZE, "%.*s", (int)end, file->address.sun_path);
    return true;
}

static void remember_folders(struct socket_file *file) {
    for (size_t end = 0; file->address.sun_path[end]; end++) {
        char folder[SOCKET_PATH_SIZE];
        struct stat status;
        if (folder_ending_at(file, end, folder) && stat(folder, &status) == 0)
            file->folders[end] = (struct folder_access){status.st_mode & 07777, status.st_uid, status.st_gid};
    }
}

/* Gives a remade folder its old owner and mode, so that it keeps out the same users as before. */
static void restore_access(const char *folder, struct folder_access access) {
    int descriptor = open(folder, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    struct stat made;
    bool has_failed = descriptor < 0 || fstat(descriptor, &made);
    /* If the old group cannot be restored, the new group gets only the rights of other users. */
    if (!has_failed && made.st_gid != access.gid && fchown(descriptor, (uid_t)-1, access.gid))
        access.mode = (access.mode & ~(mode_t)S_IRWXG) | (access.mode & S_IRWXO) << 3;
    if (has_failed || fchmod(descriptor, access.mode) ||
        (made.st_uid != access.uid && fchown(descriptor, access.uid, (gid_t)-1)))
        log_warning("cannot give %s its former owner and mode: %m", folder);
    if (descriptor >= 0)
        close(descriptor);
}

static int restore_folders(const struct socket_file *file, struct fault *fault) {
    for (size_t end = 0; file->address.sun_path[end]; end++) {
        char folder[SOCKET_PATH_SIZE];
        if (!folder_ending_at(file, end, folder) || access(folder, F_OK) == 0)
            continue;
        if (mkdir(folder, S_IRWXU))
            return fault_set(fault, ISO_E_FAILED, "cannot make the folder %s: %m", folder);
        restore_access(folder, file->folders[end]);
    }
    return 0;
}

/* Adds advice to an error of socket_file_open, and names the daemon that has the path, if one does. */
static int explain_open_error(const struct socket_file *file, struct socket_owner owner,
                              struct fault *fault) {
    const char *path = file->address.sun_path;
    struct fault cause = *fault;
    struct stat status;
    bool is_missing = lstat(path, &status) != 0;
    if (is_missing && socket_owner_lost_file(owner))
        return fault_set(fault, ISO_E_EXISTS, "another %s",
                         socket_owner_explain_lost_file(owner, &file->address).text);
    if (cause.code != ISO_E_EXISTS)
        return fault_set(fault, cause.code, "%s; give another path with --socket", cause.text);
    if (is_missing) /* that daemon has no pid socket yet, or has it in another loop namespace */
        return fault_set(fault, ISO_E_EXISTS,
                         "another isoportd holds %s.lock, but there is no socket; unless that daemon is just "
                         "starting, the file was deleted, and SIGHUP has it made again",
                         path);
    if (owner.state == SOCKET_FILE_INTACT)
        fault_format(&cause, cause.code, "another %s already listens on %s", socket_owner_name(owner).text,
                     path);
    return fault_set(fault, ISO_E_EXISTS, "%s; %s it, or give another path with --socket", cause.text,
                     S_ISSOCK(status.st_mode) ? "stop" : "move");
}

int socket_file_open(struct socket_file *file, const char *path, struct fault *fault) {
    *file = (struct socket_file){.socket = -1, .lock = -1};
    int error = socket_address(&file->address, path, fault);
    if (!error && strcmp(path, SYSTEM_SOCKET_PATH) == 0)
        error = make_system_folder(fault);
    if (error)
        return error;
    struct socket_owner owner = pid_socket_ask(&file->address);
    error = take_lock(file, fault);
    if (!error)
        error = remove_stale_socket(file, fault);
    if (!error) {
        mode_t mask = umask(0777 & ~SOCKET_MODE);
        error = start_listening(file, fault);
        umask(mask);
    }
    if (error) {
        socket_file_close(file);
        return explain_open_error(file, owner, fault);
    }
    if (socket_owner_lost_file(owner))
        log_warning("%s listened on %s until its files were deleted, and still serves its clients; stop it",
                    socket_owner_name(owner).text, path);
    remember_folders(file);
    return 0;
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

enum socket_file_state socket_file_check(const struct socket_file *file) {
    const char *path = file->address.sun_path;
    if (file->is_inherited)
        return access(path, F_OK) && errno == ENOENT ? SOCKET_FILE_DELETED_SYSTEMD : SOCKET_FILE_INTACT;
    return is_same_file(path, &file->bound) ? SOCKET_FILE_INTACT : SOCKET_FILE_DELETED;
}

int socket_file_restore(struct socket_file *file, struct fault *fault) {
    enum socket_file_state state = socket_file_check(file);
    if (state == SOCKET_FILE_DELETED_SYSTEMD)
        return fault_set(fault, ISO_E_FAILED, "systemd made it, so restart isoport.socket");
    if (file->is_inherited)
        return 0;
    int error = restore_folders(file, fault);
    if (!error && !holds_lock_file(file))
        error = take_lock(file, fault);
    if (error || state == SOCKET_FILE_INTACT)
        return error;
    if ((error = remove_stale_socket(file, fault)) || (error = start_listening(file, fault)))
        return error;
    /* Other threads make files by now, so this sets the mode afterwards instead of changing the umask. */
    if ((file->bound.st_mode & 0777) != SOCKET_MODE &&
        fchmodat(AT_FDCWD, file->address.sun_path, SOCKET_MODE, AT_SYMLINK_NOFOLLOW))
        log_warning("cannot open %s to other users: %m", file->address.sun_path);
    return 0;
}

void socket_file_close(struct socket_file *file) {
    if (file->socket >= 0) {
        if (!file->is_inherited && is_same_file(file->address.sun_path, &file->bound))
            unlink(file->address.sun_path);
        close(file->socket);
    }
    if (holds_lock_file(file))
        unlink(lock_path_of(file).text);
    if (file->lock >= 0)
        close(file->lock);
    file->socket = file->lock = -1;
}
