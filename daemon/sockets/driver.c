/* All isolates' sockets are in one epoll set, which the loop watches as one descriptor. So any thread adds
 * and removes them without the loop's help, and a wait costs no system call. */
#include "daemon/sockets/driver.h"

#include "daemon/sockets/socket.h"

#include <errno.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/resource.h>
#include <unistd.h>

enum { EVENTS_AT_ONCE = 256, FEWEST_KEPT = 32, MOST_KEPT = 1024 };

int sockets_start(struct broker *broker, struct fault *fault) {
    struct sockets *sockets = malloc(sizeof *sockets);
    if (!sockets)
        return fault_no_memory(fault);
    *sockets = (struct sockets){.driver = {.bind = socket_bind,
                                           .dial = socket_dial,
                                           .claim = socket_claim,
                                           .attempt = socket_attempt,
                                           .wait = socket_wait,
                                           .cancel = socket_cancel,
                                           .shut_down = socket_shut_down,
                                           .close = socket_close,
                                           .describe = socket_describe,
                                           .wake_all = socket_wake_all,
                                           .describe_all = socket_survey,
                                           .reclaim_lent = socket_take_back,
                                           .keep_for_successor = socket_bequeath,
                                           .close_all = socket_close_all},
                                .broker = broker,
                                .epoll = epoll_create1(EPOLL_CLOEXEC),
                                .sweep.on_expiry = sockets_sweep};
    lock_init(&sockets->lock, LOCK_SOCKET_DRIVER);
    lock_init(&sockets->table_lock, LOCK_LEAF);
    list_init(&sockets->lingering);
    list_init(&sockets->orphans);
    broker->socket_driver = &sockets->driver;
    return sockets->epoll < 0 ? fault_set(fault, ISO_E_LIMIT, "cannot set up the event loop: %m") : 0;
}

void sockets_free(struct socket_driver *driver) {
    if (!driver)
        return;
    struct sockets *sockets = container_of(driver, struct sockets, driver);
    if (sockets->epoll >= 0)
        close(sockets->epoll);
    free(sockets);
}

int sockets_descriptor(struct broker *broker) {
    return sockets_of(broker)->epoll;
}

int sockets_check_room(struct sockets *sockets) {
    struct rlimit limit;
    getrlimit(RLIMIT_NOFILE, &limit);
    rlim_t quarter = limit.rlim_cur / 4;
    rlim_t kept = quarter < FEWEST_KEPT ? FEWEST_KEPT : quarter > MOST_KEPT ? MOST_KEPT : quarter;
    if (relaxed_load(&sockets->descriptor_count) + kept < limit.rlim_cur)
        return 0;
    errno = EMFILE;
    return -1;
}

int socket_watch(struct socket *socket, int descriptor) {
    struct sockets *sockets = socket->sockets;
    socket->descriptor = descriptor;
    relaxed_add(&sockets->descriptor_count, 1);
    lock_acquire(&sockets->table_lock);
    table_add(&sockets->by_descriptor, &socket->entry, hash_id((uint64_t)descriptor));
    lock_release(&sockets->table_lock);
    struct epoll_event event = {.events = EPOLLIN | EPOLLOUT | EPOLLET, .data.fd = descriptor};
    if (epoll_ctl(sockets->epoll, EPOLL_CTL_ADD, descriptor, &event) == 0)
        return 0;
    int reason = errno;
    socket_close_descriptor(socket);
    errno = reason;
    return -1;
}

int socket_open_descriptor(struct socket *self, int family) {
    int type = self->kind == SOCKET_DATAGRAM ? SOCK_DGRAM : SOCK_STREAM;
    int descriptor =
        sockets_check_room(self->sockets) ? -1 : socket(family, type | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (descriptor < 0)
        return -1;
    /* Accepted connections inherit these. */
    if (type == SOCK_STREAM && family != AF_UNIX) {
        setsockopt(descriptor, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
        setsockopt(descriptor, SOL_SOCKET, SO_KEEPALIVE, &(int){1}, sizeof(int));
    }
    return socket_watch(self, descriptor);
}

void socket_close_descriptor(struct socket *socket) {
    struct sockets *sockets = socket->sockets;
    if (socket->descriptor < 0)
        return;
    lock_acquire(&sockets->table_lock);
    table_remove(&sockets->by_descriptor, &socket->entry);
    lock_release(&sockets->table_lock);
    close(socket->descriptor);
    socket->descriptor = -1;
    relaxed_add(&sockets->descriptor_count, -1U);
}

/* The descriptor may have passed to another socket since the event, which then only tries once too often. */
static struct socket *acquire(struct sockets *sockets, int descriptor) {
    lock_scope(&sockets->table_lock);
    struct table_entry *entry = table_find(&sockets->by_descriptor, hash_id((uint64_t)descriptor));
    struct socket *socket = entry ? container_of(entry, struct socket, entry) : NULL;
    if (socket)
        relaxed_add(&socket->references, 1);
    return socket;
}

static void attend(struct socket *socket, uint32_t events) {
    lock_acquire(&socket->lock);
    bool is_lingering = socket->is_lingering;
    if (socket->handle) {
        socket_flush(socket);
        socket_wake(socket, events != EPOLLOUT);
    }
    lock_release(&socket->lock);
    if (!is_lingering)
        return;
    lock_scope(&socket->sockets->lock);
    if (socket->is_lingering)
        socket_see_out(socket, false);
}

void sockets_poll(struct broker *broker) {
    struct sockets *sockets = sockets_of(broker);
    struct epoll_event events[EVENTS_AT_ONCE];
    int count = epoll_wait(sockets->epoll, events, EVENTS_AT_ONCE, 0);
    for (int index = 0; index < count; index++) {
        struct socket *socket = acquire(sockets, events[index].data.fd);
        if (socket) {
            attend(socket, events[index].events);
            socket_release(socket);
        }
    }
}
