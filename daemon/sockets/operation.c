/* Runs operations on sockets. An operation that would block waits in a queue of its socket. Any event that
 * might let it proceed wakes it, and the owner's runner then attempts it again. */
#include "daemon/sockets/socket.h"

void operation_enqueue(struct list *queue, struct socket_operation *operation) {
    assert(lock_is_held(&operation->handle->socket->lock));
    list_append(queue, &operation->link);
    operation->is_waiting = true;
}

static void dequeue(struct socket_operation *operation) {
    if (operation->is_waiting)
        list_remove(&operation->link);
    operation->is_waiting = false;
}

/* `request` is not retained. Its isolate frees it only after another attempt, a cancel or close_all. */
void operation_wake(struct socket_operation *operation) {
    if (operation->request)
        request_end(operation->request, 0, NULL, NULL);
    operation->request = NULL;
    operation->is_woken = true;
}

void operation_dequeue_and_wake(struct socket_operation *operation) {
    dequeue(operation);
    operation_wake(operation);
}

void socket_wake_waiters(struct socket *socket, bool readers_too) {
    assert(lock_is_held(&socket->lock));
    list_for_each (operation, &socket->waiters, struct socket_operation, link)
        if (readers_too || operation->verb == SOCKET_CONNECT || operation->verb == SOCKET_SEND)
            operation_dequeue_and_wake(operation);
}

static int refuse_dead_handle(const struct socket_handle *handle, struct fault *fault) {
    return fault_set(fault, ISO_E_CLOSED, "the socket %s",
                     handle->socket->handle ? "has been handed over in a message" : "is closed");
}

/* A lent socket takes no connections or datagrams, since they would be lost if the reload failed. A server's
 * socket takes none while the daemon stops, since they are new work. */
static bool is_held_back(const struct socket *socket) {
    return socket->rollback_handle ||
           (socket->is_server && broker_is_stopping(socket->owner->isolate->actor.broker));
}

static int perform(struct socket *socket, struct socket_operation *operation, struct socket **accepted,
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
    case SOCKET_ACCEPT:
        return is_held_back(socket) ? SOCKET_WAITS : socket_accept(socket, accepted, outcome);
    case SOCKET_RECEIVE:
        return is_held_back(socket) ? SOCKET_WAITS : socket_receive(socket, outcome, fault);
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
    if (!handle_is_live(operation->handle))
        return refuse_dead_handle(operation->handle, fault);
    if (operation->verb != SOCKET_WRITE)
        dequeue(operation);
    int result = perform(socket, operation, accepted, outcome, fault);
    if (result == SOCKET_WAITS && !operation->is_waiting)
        operation_enqueue(&socket->waiters, operation);
    socket_update_charge(socket);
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
        operation_wake(operation);
}

bool socket_cancel(struct socket_operation *operation) {
    struct socket *socket = operation->handle->socket;
    lock_scope(&socket->lock);
    operation->request = NULL;
    if (operation->verb == SOCKET_WRITE && operation->is_waiting && operation->progress) {
        socket_buffer_rest(socket, operation);
        socket_update_charge(socket);
    }
    dequeue(operation);
    if (handle_is_live(operation->handle))
        socket_flush(socket); /* a shutdown may have been waiting for this operation */
    return operation->is_done;
}

int socket_shut_down(struct socket_handle *handle, struct fault *fault) {
    struct socket *socket = handle->socket;
    lock_scope(&socket->lock);
    if (!handle_is_live(handle))
        return refuse_dead_handle(handle, fault);
    socket->wants_shutdown = true;
    socket_flush(socket);
    return 0;
}

void socket_describe(struct socket_handle *handle, struct socket_info *info) {
    struct socket *socket = handle->socket;
    lock_scope(&socket->lock);
    *info = (struct socket_info){socket->kind, handle_is_live(handle), socket_address_text(&socket->address),
                                 socket_address_text(&socket->remote)};
}
