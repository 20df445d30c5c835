/* Operations, and how they wait. Whatever may have changed for one rouses it, and its runner tries again. */
#include "daemon/sockets/socket.h"

void socket_line_up(struct list *line, struct socket_operation *operation) {
    list_append(line, &operation->link);
    operation->is_waiting = true;
}

static void leave_line(struct socket_operation *operation) {
    if (operation->is_waiting)
        list_remove(&operation->link);
    operation->is_waiting = false;
}

/* The request is not retained: its owner comes back here, or has its sockets closed, before it finishes it.
 */
void socket_rouse(struct socket_operation *operation) {
    if (operation->request)
        request_end(operation->request, 0, NULL, NULL);
    operation->request = NULL;
    operation->is_woken = true;
}

void socket_let_go(struct socket_operation *operation) {
    leave_line(operation);
    socket_rouse(operation);
}

void socket_wake(struct socket *socket, bool readers_too) {
    list_each (link, &socket->waiters) {
        struct socket_operation *operation = container_of(link, struct socket_operation, link);
        if (readers_too || operation->verb == SOCKET_CONNECT || operation->verb == SOCKET_SEND)
            socket_let_go(operation);
    }
}

static int refuse_dead(const struct socket_handle *handle, struct fault *fault) {
    return fault_set(fault, ISO_E_CLOSED, "the socket %s",
                     handle->socket->handle ? "has been handed over in a message" : "is closed");
}

static int carry_out(struct socket *socket, struct socket_operation *operation, struct socket **accepted,
                     struct socket_outcome *outcome, struct fault *fault) {
    switch (operation->verb) {
    case SOCKET_CONNECT:
        return socket_connect(socket, outcome, fault);
    case SOCKET_READ:
    case SOCKET_READ_LINE:
        return socket_read(socket, operation, outcome, fault);
    case SOCKET_WRITE:
        return socket_write(socket, operation, fault);
    case SOCKET_SEND:
        return socket_send(socket, operation, fault);
    /* A successor takes in nothing that would be lost if its reload failed. */
    case SOCKET_ACCEPT:
        return socket->lender ? SOCKET_WAITS : socket_accept(socket, accepted, outcome);
    case SOCKET_RECEIVE:
        return socket->lender ? SOCKET_WAITS : socket_receive(socket, outcome, fault);
    }
    __builtin_unreachable();
}

static int attempt(struct socket_operation *operation, struct socket **accepted,
                   struct socket_outcome *outcome, struct fault *fault) {
    struct socket *socket = operation->handle->socket;
    lock_scope(&socket->lock);
    operation->request = NULL;
    operation->is_woken = false;
    if (operation->is_done)
        return 0;
    if (!socket_is_held_by(operation->handle))
        return refuse_dead(operation->handle, fault);
    if (operation->verb != SOCKET_WRITE)
        leave_line(operation);
    int result = carry_out(socket, operation, accepted, outcome, fault);
    if (result == SOCKET_WAITS && !operation->is_waiting)
        socket_line_up(&socket->waiters, operation);
    socket_weigh(socket);
    return result;
}

int socket_attempt(struct socket_operation *operation, struct socket_outcome *outcome, struct fault *fault) {
    struct socket *accepted = NULL;
    int result = attempt(operation, &accepted, outcome, fault);
    return accepted ? socket_give(accepted, operation->handle->owner->isolate, &outcome->accepted, fault)
                    : result;
}

void socket_wait(struct socket_operation *operation, struct request *request) {
    lock_scope(&operation->handle->socket->lock);
    operation->request = request;
    if (operation->is_woken)
        socket_rouse(operation);
}

bool socket_cancel(struct socket_operation *operation) {
    struct socket *socket = operation->handle->socket;
    lock_scope(&socket->lock);
    operation->request = NULL;
    if (operation->verb == SOCKET_WRITE && operation->is_waiting && operation->progress) {
        socket_keep_rest(socket, operation);
        socket_weigh(socket);
    }
    leave_line(operation);
    if (socket_is_held_by(operation->handle))
        socket_flush(socket); /* a shutdown may have been waiting for it */
    return operation->is_done;
}

int socket_shut_down(struct socket_handle *handle, struct fault *fault) {
    struct socket *socket = handle->socket;
    lock_scope(&socket->lock);
    if (!socket_is_held_by(handle))
        return refuse_dead(handle, fault);
    socket->wants_shutdown = true;
    socket_flush(socket);
    return 0;
}

void socket_describe(struct socket_handle *handle, struct socket_info *info) {
    struct socket *socket = handle->socket;
    lock_scope(&socket->lock);
    *info = (struct socket_info){socket->kind, socket_is_held_by(handle),
                                 socket_address_text(&socket->address), socket_address_text(&socket->remote)};
}
