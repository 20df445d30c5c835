/* Binds listeners and datagram sockets to their addresses, and accepts connections. */
#include "daemon/host/descriptor_reserve.h"
#include "daemon/host/path.h"
#include "daemon/host/sandbox.h"
#include "daemon/sockets/socket.h"

#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <unistd.h>

#define RETRY_ACCEPT (100 * MILLISECOND)

/* Logs advice if the file's mode keeps other users out, since the kernel's error gives those users none. */
static void explain_private_socket(const char *path, mode_t mode) {
    static struct log_limiter limiter;
    if (sandbox_files_folder() && !(mode & (S_IWGRP | S_IWOTH)) && log_limiter_allows(&limiter, 10, 1))
        log_with_drop_count(
            &limiter, LOG_AS_NOTICE,
            "only root and the daemon's user can connect to %s; if others need to, " PUBLIC_SOCKET_ADVICE,
            path);
}

static int bind_file(struct socket *socket, const struct socket_address *address) {
    const char *path = address->path.sun_path;
    if (unix_socket_is_stale(&address->path))
        unlink(path);
    if (bind(socket->descriptor, &address->any, address->size) || lstat(path, &socket->binding->file))
        return -1;
    /* Only the daemon can change the public folder, so no link can be swapped into the resolved path. */
    char real[PATH_MAX];
    if (realpath(path, real) && path_under(real, PUBLIC_SOCKET_FOLDER))
        return chmod(real, 0666);
    explain_private_socket(path, socket->binding->file.st_mode);
    return 0;
}

static int bind_port(struct socket *socket, const struct socket_address *address) {
    /* Not for UDP, where SO_REUSEADDR would let two sockets share the port. */
    if (socket->kind == SOCKET_LISTENER)
        setsockopt(socket->descriptor, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int));
    if (address->any.sa_family == AF_INET6)
        setsockopt(socket->descriptor, IPPROTO_IPV6, IPV6_V6ONLY, &(int){1}, sizeof(int));
    return bind(socket->descriptor, &address->any, address->size);
}

void socket_remove_file(const struct socket *socket) {
    const struct binding *binding = socket->binding;
    if (binding && S_ISSOCK(binding->file.st_mode) && is_same_file(binding->requested.text, &binding->file))
        unlink(binding->requested.text);
}

/* Sets the fault from errno, and adds advice where the cause is known. */
static int explain_bind_error(const struct endpoint *at, struct fault *fault) {
    int number = errno;
    struct fault cause;
    int error = socket_fail(&cause, number, "cannot listen on", endpoint_text(at).text);
    if (at->kind == ENDPOINT_PATH)
        return fault_set(fault, error, "%s%s", cause.text, sandbox_advise_on_socket(number).text);
    bool is_low_port = number == EACCES && at->port < FIRST_UNPRIVILEGED_PORT;
    return fault_set(fault, error, "%s%s", cause.text, is_low_port ? "; " LOW_PORT_ADVICE : "");
}

static int open_at(struct socket *socket, const struct endpoint *at, struct fault *fault) {
    size_t senders_size = socket->kind == SOCKET_DATAGRAM ? REMEMBERED_SENDERS * sizeof(uint64_t) : 0;
    if (!(socket->binding = calloc(1, sizeof *socket->binding + senders_size)))
        return fault_no_memory(fault);
    socket->binding->requested = endpoint_text(at);
    struct socket_address address = socket_address_of(at);
    if (socket_open_descriptor(socket, address.any.sa_family) ||
        (at->kind == ENDPOINT_PATH ? bind_file : bind_port)(socket, &address) ||
        (socket->kind == SOCKET_LISTENER && listen(socket->descriptor, SOMAXCONN))) {
        int error = explain_bind_error(at, fault);
        socket_remove_file(socket);
        socket_close_descriptor(socket);
        return error;
    }
    socket->address = socket_address_local(socket->descriptor);
    return 0;
}

static int check_bind_address(struct isolate *isolate, enum socket_kind kind, struct endpoint *at,
                              struct fault *fault) {
    if (!at)
        return isolate->grants && isolate->grants->connect.count
                   ? 0
                   : fault_set(fault, ISO_E_DENIED, "no grant lets it send; give --grant connect=ADDRESS");
    if (kind == SOCKET_DATAGRAM && at->kind == ENDPOINT_PATH)
        return fault_set(fault, ISO_E_INVALID, "UDP needs HOST:PORT, not a path");
    int error = socket_check_grant(isolate->grants, "listen", at, fault);
    if (!error && at->kind == ENDPOINT_PATH && sandbox_is_private_tmp(at->host))
        return fault_set(fault, ISO_E_DENIED,
                         "no other program could connect to %s, since " PRIVATE_TMP_REASON
                         "; " PUBLIC_SOCKET_ADVICE,
                         at->host);
    if (error || endpoint_make_numeric(at))
        return error;
    return fault_set(fault, ISO_E_INVALID, "cannot listen on the name %s; give an IP address or localhost",
                     at->host);
}

int socket_bind(struct isolate *isolate, enum socket_kind kind, struct endpoint *at,
                struct socket_handle **out, struct fault *fault) {
    static const struct endpoint anywhere = {ENDPOINT_IPV4, 0, "0.0.0.0"};
    int error = check_bind_address(isolate, kind, at, fault);
    if (error || (at && (*out = socket_inherit(isolate, kind, at))))
        return error;
    struct socket *socket = socket_new(driver_of(isolate->actor.broker), kind);
    if (!socket)
        return fault_no_memory(fault);
    socket->is_server = at != NULL;
    if (!(error = open_at(socket, at ? at : &anywhere, fault)))
        return socket_give(socket, isolate, out, fault);
    socket_release(socket);
    return error;
}

/* Retries after a delay, since no event tells of free descriptors or memory. Peers wait in the backlog. */
static int pause_accepting(struct socket *listener, struct socket_outcome *outcome) {
    log_rate_limited(&listener->driver->accept_log, "new connections to %s must wait: %m",
                     listener->binding->requested.text);
    outcome->retry_at = clock_now() + RETRY_ACCEPT;
    return SOCKET_WAITS;
}

int socket_accept(struct socket *listener, struct socket **accepted, struct socket_outcome *outcome) {
    /* Allocate before accept4, so that the peer stays in the backlog if there is no memory. */
    struct socket *socket =
        driver_check_descriptor_limit(listener->driver) ? NULL : socket_new(listener->driver, SOCKET_STREAM);
    if (!socket)
        return pause_accepting(listener, outcome);
    struct socket_address remote;
    int descriptor;
    do {
        memset(&remote, 0, sizeof remote);
        remote.size = sizeof remote.path;
        lock_scope(descriptor_reserve_lock());
        descriptor = accept4(listener->descriptor, &remote.any, &remote.size, SOCK_NONBLOCK | SOCK_CLOEXEC);
    } while (descriptor < 0 && errno == ECONNABORTED);
    if (descriptor < 0) {
        int status = errno == EAGAIN ? SOCKET_WAITS : pause_accepting(listener, outcome);
        socket_release(socket);
        return status;
    }
    if (socket_watch(socket, descriptor)) {
        socket_release(socket);
        return pause_accepting(listener, outcome);
    }
    socket->remote = remote;
    socket->address = socket_address_local(socket->descriptor);
    *accepted = socket;
    return 0;
}
