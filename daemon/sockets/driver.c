/* All isolates' sockets are in one epoll set, which the event loop watches as a single descriptor. So any
 * thread can add or remove a socket without the loop's help, and starting to wait costs no system call. */
#include "daemon/sockets/driver.h"

#include "daemon/host/descriptor_reserve.h"
#include "daemon/sockets/socket.h"

#include <errno.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/resource.h>
#include <unistd.h>

enum { EVENT_BATCH = 256, MIN_RESERVED = 32, MAX_RESERVED = 1024 };

int sockets_start(struct broker *broker, struct fault *fault) {
    struct driver *driver = malloc(sizeof *driver);
    if (!driver)
        return fault_no_memory(fault);
    *driver = (struct driver){.ops = {.bind = socket_bind,
                                      .dial = socket_dial,
                                      .claim = socket_claim,
                                      .attempt = socket_attempt,
                                      .wait = socket_wait,
                                      .cancel = socket_cancel,
                                      .shut_down = socket_shut_down,
                                      .close = socket_close,
                                      .describe = socket_describe,
                                      .wake_all = socket_wake_all,
                                      .describe_all = socket_describe_all,
                                      .reclaim_lent = socket_reclaim_lent,
                                      .keep_for_successor = socket_keep_for_successor,
                                      .close_all = socket_close_all},
                              .broker = broker,
                              .epoll = epoll_create1(EPOLL_CLOEXEC),
                              .sweep.on_expiry = driver_on_sweep};
    lock_init(&driver->lock, LOCK_SOCKET_DRIVER);
    lock_init(&driver->table_lock, LOCK_LEAF);
    list_init(&driver->lingering);
    list_init(&driver->orphans);
    broker->socket_driver = &driver->ops;
    return driver->epoll < 0 ? fault_set(fault, ISO_E_LIMIT, "cannot set up the event loop: %m") : 0;
}

void sockets_free(struct socket_driver *ops) {
    if (!ops)
        return;
    struct driver *driver = container_of(ops, struct driver, ops);
    assert(list_is_empty(&driver->lingering) && list_is_empty(&driver->orphans));
    assert(!driver->by_descriptor.count);
    if (driver->epoll >= 0)
        close(driver->epoll);
    free(driver);
}

int sockets_descriptor(struct broker *broker) {
    return driver_of(broker)->epoll;
}

int driver_check_descriptor_limit(struct driver *driver) {
    struct rlimit limit;
    getrlimit(RLIMIT_NOFILE, &limit);
    rlim_t quarter = limit.rlim_cur / 4;
    rlim_t reserved = quarter < MIN_RESERVED ? MIN_RESERVED : quarter > MAX_RESERVED ? MAX_RESERVED : quarter;
    if (relaxed_load(&driver->descriptor_count) + reserved < limit.rlim_cur)
        return 0;
    errno = EMFILE;
    return -1;
}

int socket_watch(struct socket *socket, int descriptor) {
    struct driver *driver = socket->driver;
    socket->descriptor = descriptor;
    relaxed_add(&driver->descriptor_count, 1);
    lock_acquire(&driver->table_lock);
    table_add(&driver->by_descriptor, &socket->entry, hash_id((uint64_t)descriptor));
    lock_release(&driver->table_lock);
    struct epoll_event event = {.events = EPOLLIN | EPOLLOUT | EPOLLET, .data.fd = descriptor};
    if (epoll_ctl(driver->epoll, EPOLL_CTL_ADD, descriptor, &event) == 0)
        return 0;
    int reason = errno;
    socket_close_descriptor(socket);
    errno = reason;
    return -1;
}

int socket_open_descriptor(struct socket *self, int family) {
    int type = self->kind == SOCKET_DATAGRAM ? SOCK_DGRAM : SOCK_STREAM;
    if (driver_check_descriptor_limit(self->driver))
        return -1;
    lock_acquire(descriptor_reserve_lock());
    int descriptor = socket(family, type | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    lock_release(descriptor_reserve_lock());
    if (descriptor < 0)
        return -1;
    /* Accepted connections inherit these options from their listener. */
    if (type == SOCK_STREAM && family != AF_UNIX) {
        setsockopt(descriptor, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
        setsockopt(descriptor, SOL_SOCKET, SO_KEEPALIVE, &(int){1}, sizeof(int));
    }
    return socket_watch(self, descriptor);
}

void socket_close_descriptor(struct socket *socket) {
    struct driver *driver = socket->driver;
    if (socket->descriptor < 0)
        return;
    lock_acquire(&driver->table_lock);
    table_remove(&driver->by_descriptor, &socket->entry);
    lock_release(&driver->table_lock);
    close(socket->descriptor);
    socket->descriptor = -1;
    relaxed_add(&driver->descriptor_count, -1U);
}

/* Another socket may have got the descriptor since the event. That socket only gets a needless wake-up. */
static struct socket *find_and_retain(struct driver *driver, int descriptor) {
    lock_scope(&driver->table_lock);
    struct socket *socket =
        table_get(&driver->by_descriptor, hash_id((uint64_t)descriptor), struct socket, entry);
    if (socket)
        relaxed_add(&socket->references, 1);
    return socket;
}

static void handle_events(struct socket *socket, uint32_t events) {
    lock_acquire(&socket->lock);
    bool is_lingering = socket->is_lingering;
    if (socket->handle) {
        socket_flush(socket);
        socket_wake_waiters(socket, events != EPOLLOUT);
    }
    lock_release(&socket->lock);
    if (!is_lingering)
        return;
    lock_scope(&socket->driver->lock);
    if (socket->is_lingering)
        socket_continue_linger(socket, false, false);
}

void sockets_poll(struct broker *broker) {
    struct driver *driver = driver_of(broker);
    struct epoll_event events[EVENT_BATCH];
    int count = epoll_wait(driver->epoll, events, EVENT_BATCH, 0);
    for (int index = 0; index < count; index++) {
        struct socket *socket = find_and_retain(driver, events[index].data.fd);
        if (socket) {
            handle_events(socket, events[index].events);
            socket_release(socket);
        }
    }
}
