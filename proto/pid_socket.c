#include "proto/pid_socket.h"

#include <errno.h>
#include <limits.h>
#include <poll.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#define NAME_PREFIX "isoportd:"

enum { BACKLOG = 64, ANSWER_WAIT_MS = 1000, MAX_INTERRUPTIONS = 8 };

/* Like realpath(3), but components that do not exist are kept as they are written. */
static bool resolve_path(const struct sockaddr_un *address, char resolved[PATH_MAX]) {
    const char *path = address->sun_path;
    char existing[sizeof address->sun_path];
    size_t size = strlen(path);
    for (;; size--) {
        bool ends_component = !path[size] || !size || path[size - 1] == '/';
        snprintf(existing, sizeof existing, "%.*s", (int)size, path);
        if (ends_component && realpath(size ? existing : ".", resolved))
            break;
        if (!size)
            return false;
    }
    snprintf(existing, sizeof existing, "%s", path + size);
    char *rest = existing;
    for (const char *component; (component = strsep(&rest, "/"));) {
        size_t used = strcmp(resolved, "/") == 0 ? 0 : strlen(resolved);
        if (*component && strcmp(component, ".") != 0)
            snprintf(resolved + used, PATH_MAX - used, "/%s", component);
    }
    return true;
}

/* Builds the abstract address: the prefix, then the absolute path, or as much of the path's end as fits.
 * Returns the size of the address, or 0. */
static socklen_t make_name(const struct sockaddr_un *address, struct sockaddr_un *name) {
    char path[PATH_MAX];
    if (!resolve_path(address, path))
        return 0;
    *name = (struct sockaddr_un){.sun_family = AF_UNIX, .sun_path = "\0" NAME_PREFIX};
    size_t used = 1 + strlen(NAME_PREFIX), room = sizeof name->sun_path - used;
    size_t size = strlen(path), kept = size < room ? size : room;
    memcpy(name->sun_path + used, path + size - kept, kept);
    return (socklen_t)(offsetof(struct sockaddr_un, sun_path) + used + kept);
}

static int open_socket(void) {
    return socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
}

int pid_socket_listen(const struct sockaddr_un *address) {
    struct sockaddr_un name;
    socklen_t size = make_name(address, &name);
    int listener = size ? open_socket() : -1;
    if (listener >= 0 && (bind(listener, (struct sockaddr *)&name, size) || listen(listener, BACKLOG))) {
        close(listener);
        return -1;
    }
    return listener;
}

void pid_socket_answer(int pid_socket, enum socket_file_state state) {
    /* The kernel queues one more than the backlog. The bound keeps a flood from holding the caller here. */
    for (int count = 0; count <= BACKLOG; count++) {
        int connection = accept4(pid_socket, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
        if (connection < 0)
            return;
        send(connection, &(char){(char)state}, 1, MSG_NOSIGNAL);
        close(connection);
    }
}

/* Retries a few times on EINTR, so that a periodic signal neither ends the wait nor prolongs it for ever. */
static bool await_answer(int socket) {
    for (int count = 0; count < MAX_INTERRUPTIONS; count++) {
        int ready = poll(&(struct pollfd){.fd = socket, .events = POLLIN}, 1, ANSWER_WAIT_MS);
        if (ready >= 0 || errno != EINTR)
            return ready > 0;
    }
    return false;
}

struct socket_owner pid_socket_ask(const struct sockaddr_un *address) {
    struct socket_owner owner = {SOCKET_FILE_UNKNOWN, 0, 0};
    struct sockaddr_un name;
    socklen_t size = make_name(address, &name);
    int connection = size ? open_socket() : -1;
    if (connection < 0)
        return owner;
    struct ucred peer;
    uint8_t state;
    if (connect(connection, (struct sockaddr *)&name, size) == 0 &&
        getsockopt(connection, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer}) == 0 &&
        await_answer(connection) && recv(connection, &state, 1, 0) == 1)
        owner = (struct socket_owner){state, peer.pid, peer.uid};
    close(connection);
    return owner;
}

struct socket_owner_text socket_owner_name(struct socket_owner owner) {
    struct socket_owner_text name = {"isoportd"};
    if (owner.pid)
        snprintf(name.text, sizeof name.text, "isoportd (pid %jd, uid %ju)", (intmax_t)owner.pid,
                 (uintmax_t)owner.uid);
    else if (owner.state)
        snprintf(name.text, sizeof name.text, "isoportd (in another PID namespace)");
    return name;
}

struct socket_owner_text socket_owner_explain_lost_file(struct socket_owner owner,
                                                        const struct sockaddr_un *address) {
    struct socket_owner_text sentence;
    snprintf(sentence.text, sizeof sentence.text, "%.48s is running, but its socket file %s was deleted; %s",
             socket_owner_name(owner).text, address->sun_path,
             owner.state == SOCKET_FILE_DELETED_SYSTEMD
                 ? "systemd made the file, so restart isoport.socket"
                 : "send that process SIGHUP, and it makes the file again");
    return sentence;
}
