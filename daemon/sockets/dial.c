/* Connects a socket, and tries each of a host name's addresses in turn. While the name is being resolved,
 * `socket->descriptor` is the descriptor from resolver_start. */
#include "daemon/sockets/socket.h"

#include <errno.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <stdlib.h>

/* Connecting to a Unix listener with a full backlog gives EAGAIN, and no event says when there is room. */
#define RETRY_CONNECT (10 * MILLISECOND)

enum { SYN_RETRIES_BEFORE_NEXT = 1 }; /* gives up on an address after 3 s, if there is another to try */

int socket_dial(struct isolate *isolate, enum socket_kind kind, struct endpoint *to,
                struct socket_handle **out, struct fault *fault) {
    if (kind == SOCKET_DATAGRAM && to->kind == ENDPOINT_PATH)
        return fault_set(fault, ISO_E_INVALID, "UDP needs HOST:PORT, not a path");
    int error = socket_check_grant(isolate->grants, "connect", to, fault);
    if (error)
        return error;
    /* For UDP `localhost` is 127.0.0.1, since connect cannot tell whether anybody listens on ::1. */
    if (kind == SOCKET_DATAGRAM)
        endpoint_make_numeric(to);
    struct connect_state *dial = calloc(1, sizeof *dial);
    struct socket *socket = dial ? socket_new(driver_of(isolate->actor.broker), kind) : NULL;
    if (!socket) {
        free(dial);
        return fault_no_memory(fault);
    }
    dial->to = *to;
    dial->is_resolving = to->kind == ENDPOINT_NAME;
    socket->dial = dial;
    return socket_give(socket, isolate, out, fault);
}

static int resolve(struct socket *socket, struct fault *fault) {
    struct connect_state *dial = socket->dial;
    if (socket->descriptor < 0) {
        int descriptor =
            driver_check_descriptor_limit(socket->driver) ? -1 : resolver_start(dial->to.host, dial->to.port);
        if (descriptor < 0 || socket_watch(socket, descriptor))
            return socket_fail(fault, errno, "cannot resolve", dial->to.host);
    }
    if (recv(socket->descriptor, &dial->found, sizeof dial->found, 0) != sizeof dial->found)
        return SOCKET_WAITS;
    socket_close_descriptor(socket);
    dial->is_resolving = false;
    int status = dial->found.status;
    if (status == EAI_SYSTEM)
        return socket_fail(fault, dial->found.system_error, "cannot resolve", dial->to.host);
    if (status)
        return fault_set(fault, status == EAI_AGAIN ? ISO_E_UNREACHABLE : ISO_E_NOT_FOUND,
                         "cannot resolve %s: %s", dial->to.host, gai_strerror(status));
    return 0;
}

static bool has_more(const struct connect_state *dial) {
    return dial->next < dial->found.count;
}

static int open_next(struct socket *socket) {
    struct connect_state *dial = socket->dial;
    if (has_more(dial)) {
        socket->remote.ipv6 = dial->found.addresses[dial->next++];
        socket->remote.size = sizeof socket->remote.ipv6;
    } else {
        socket->remote = socket_address_of(&dial->to);
    }
    if (socket_open_descriptor(socket, socket->remote.any.sa_family))
        return -1;
    if (has_more(dial) && socket->kind == SOCKET_STREAM)
        setsockopt(socket->descriptor, IPPROTO_TCP, TCP_SYNCNT, &(int){SYN_RETRIES_BEFORE_NEXT}, sizeof(int));
    return 0;
}

/* Returns 0 or an errno. Calling connect again reports the progress of the first call. */
static int try_address(struct socket *socket) {
    if (socket->descriptor < 0 && open_next(socket))
        return errno;
    return connect(socket->descriptor, &socket->remote.any, socket->remote.size) && errno != EISCONN ? errno
                                                                                                     : 0;
}

int socket_connect(struct socket *socket, struct socket_outcome *outcome, struct fault *fault) {
    struct connect_state *dial = socket->dial;
    int result = dial->is_resolving ? resolve(socket, fault) : 0;
    if (result)
        return result;
    for (int number; (number = try_address(socket));) {
        if (number == EAGAIN)
            outcome->retry_at = clock_now() + RETRY_CONNECT;
        if (number == EINPROGRESS || number == EALREADY || number == EAGAIN)
            return SOCKET_WAITS;
        socket_close_descriptor(socket);
        if (!has_more(dial))
            return socket_fail(fault, number, "cannot connect to", endpoint_text(&dial->to).text);
    }
    socket->address = socket_address_local(socket->descriptor);
    free(dial);
    socket->dial = NULL;
    return 0;
}
