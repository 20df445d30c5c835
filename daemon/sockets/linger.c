/* Finishes the closing of sockets. Closing a descriptor with unread input, or with more input on its way,
 * resets the connection, which discards what the peer has not received yet. So a closed stream lingers: it
 * sends the rest of its output, shuts down its sending side, and discards input until the peer closes too. */
#include "daemon/sockets/driver.h"
#include "daemon/sockets/socket.h"

#include <errno.h>
#include <linux/sockios.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>

#define SWEEP_INTERVAL (250 * MILLISECOND)
#define WAIT_FOR_PEER_CLOSE (2 * SECOND)
#define WAIT_FOR_DELIVERY (30 * SECOND)
#define WAIT_FOR_SUCCESSOR (3 * SECOND)

enum { MAX_DISCARD_READS = 16 };

static void discard_input(struct socket *socket) {
    char discarded[16384];
    for (int round = 0; round < MAX_DISCARD_READS; round++) {
        ssize_t size = socket->input_has_ended ? 0 : recv(socket->descriptor, discarded, sizeof discarded, 0);
        if (size > 0)
            continue;
        socket->input_has_ended = size == 0 || errno != EAGAIN;
        return;
    }
    /* More input waits. Modifying the registration causes another event, after those of other sockets. */
    struct epoll_event event = {.events = EPOLLIN | EPOLLOUT | EPOLLET, .data.fd = socket->descriptor};
    epoll_ctl(socket->driver->epoll, EPOLL_CTL_MOD, socket->descriptor, &event);
}

/* Whether the peer has all the output, or never will. A Unix socket sends straight to its peer's queue. With
 * TCP, the FIN counts as one unacknowledged byte. */
static bool is_delivered(const struct socket *socket) {
    int unacknowledged = 0;
    if (socket->address.any.sa_family != AF_UNIX)
        ioctl(socket->descriptor, SIOCOUTQ, &unacknowledged);
    return socket->write_error || (!socket->output.size && unacknowledged <= 1);
}

static bool flush_and_check_done(struct socket *socket, bool is_abrupt) {
    if (socket->kind != SOCKET_STREAM || socket->dial || socket->descriptor < 0)
        return true;
    socket->wants_shutdown = true;
    socket_flush(socket);
    discard_input(socket);
    uint64_t waited = clock_now() - socket->closed_at;
    return socket->write_error || (socket->input_has_ended && !socket->output.size) ||
           waited >= WAIT_FOR_DELIVERY ||
           ((is_abrupt || waited >= WAIT_FOR_PEER_CLOSE) && is_delivered(socket));
}

static void finish(struct socket *socket) {
    /* Reset the connection if output was lost, so that the peer does not mistake a part for the whole. */
    if (socket->output.size || socket->write_error)
        setsockopt(socket->descriptor, SOL_SOCKET, SO_LINGER, &(struct linger){1, 0}, sizeof(struct linger));
    socket_remove_file(socket);
    socket_close_descriptor(socket);
    buffer_deinit(&socket->output);
    list_remove(&socket->link);
    socket->is_lingering = false;
    socket_update_charge(socket);
}

void socket_continue_linger(struct socket *socket, bool is_abrupt, bool must_finish) {
    assert(lock_is_held(&socket->driver->lock));
    lock_acquire(&socket->lock);
    socket->is_lingering = true;
    bool ends = flush_and_check_done(socket, is_abrupt) || must_finish;
    if (ends)
        finish(socket);
    else
        socket_update_charge(socket);
    lock_release(&socket->lock);
    if (ends)
        socket_release(socket);
    else
        driver_arm_sweep(socket->driver);
}

void socket_linger(struct socket *socket, bool is_abrupt) {
    socket->closed_at = clock_now();
    list_move(&socket->driver->lingering, &socket->link);
    /* No isolate pays for the output now, and peers that do not read must not use up the daemon's memory. */
    bool is_memory_low =
        socket->output.size && !account_stays_half_empty(&socket->driver->broker->account, 0);
    socket_continue_linger(socket, is_abrupt, socket->driver->is_stopped || is_memory_low);
}

void driver_arm_sweep(struct driver *driver) {
    timer_arm(&driver->broker->timers, &driver->sweep, clock_now() + SWEEP_INTERVAL);
}

static void sweep(struct driver *driver, uint64_t now) {
    list_for_each (orphan, &driver->orphans, struct socket, link) {
        if (driver->is_stopped || now >= orphan->closed_at + WAIT_FOR_SUCCESSOR)
            socket_close_locked(orphan, false);
        else
            driver_arm_sweep(driver);
    }
    list_for_each (socket, &driver->lingering, struct socket, link)
        socket_continue_linger(socket, false, driver->is_stopped);
}

void driver_on_sweep(struct timer *timer, uint64_t now) {
    struct driver *driver = container_of(timer, struct driver, sweep);
    lock_scope(&driver->lock);
    sweep(driver, now);
}

bool sockets_are_flushed(struct broker *broker) {
    struct driver *driver = driver_of(broker);
    lock_scope(&driver->lock);
    list_for_each (socket, &driver->lingering, struct socket, link) {
        lock_acquire(&socket->lock);
        bool is_flushed = is_delivered(socket);
        lock_release(&socket->lock);
        if (!is_flushed)
            return false;
    }
    return true;
}

void sockets_stop(struct broker *broker) {
    struct driver *driver = driver_of(broker);
    lock_acquire(&driver->lock);
    driver->is_stopped = true;
    sweep(driver, clock_now());
    lock_release(&driver->lock);
    timer_cancel(&broker->timers, &driver->sweep);
}
