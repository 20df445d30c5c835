/* A socket's end. Closing a descriptor with input unread, or with more on its way, resets the connection,
 * and that discards what the peer has not got yet. So a closed stream lingers: it sends the rest, says that
 * there is no more, and drops its input until the peer closes too. */
#include "daemon/sockets/driver.h"
#include "daemon/sockets/socket.h"

#include <errno.h>
#include <linux/sockios.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>

#define SWEEP_INTERVAL (250 * MILLISECOND)
#define WAIT_FOR_PEERS_END (2 * SECOND)
#define WAIT_FOR_DELIVERY (30 * SECOND)
#define WAIT_FOR_HEIR (3 * SECOND)

enum { DISCARDS_AT_ONCE = 16 };

static void discard_input(struct socket *socket) {
    char waste[16384];
    for (int round = 0; round < DISCARDS_AT_ONCE; round++) {
        ssize_t size = socket->input_has_ended ? 0 : recv(socket->descriptor, waste, sizeof waste, 0);
        if (size > 0)
            continue;
        socket->input_has_ended = size == 0 || errno != EAGAIN;
        return;
    }
    /* There is more, so this brings another event, after the other sockets'. */
    struct epoll_event event = {.events = EPOLLIN | EPOLLOUT | EPOLLET, .data.fd = socket->descriptor};
    epoll_ctl(socket->sockets->epoll, EPOLL_CTL_MOD, socket->descriptor, &event);
}

/* What a Unix socket has sent is in its peer's queue already. Over TCP the end itself counts as a byte. */
static bool is_delivered(const struct socket *socket) {
    int unacknowledged = 0;
    if (socket->address.any.sa_family != AF_UNIX)
        ioctl(socket->descriptor, SIOCOUTQ, &unacknowledged);
    return socket->write_error || (!socket->output.size && unacknowledged <= 1);
}

static bool is_through(struct socket *socket, bool is_abrupt) {
    if (socket->kind != SOCKET_STREAM || socket->dial || socket->descriptor < 0)
        return true;
    socket->wants_shutdown = true;
    socket_flush(socket);
    discard_input(socket);
    uint64_t waited = clock_now() - socket->closed_at;
    return socket->write_error || (socket->input_has_ended && !socket->output.size) ||
           waited >= WAIT_FOR_DELIVERY ||
           ((is_abrupt || waited >= WAIT_FOR_PEERS_END) && is_delivered(socket));
}

static void finish(struct socket *socket) {
    /* A peer must not take what was cut short for the whole. */
    if (socket->output.size || socket->write_error)
        setsockopt(socket->descriptor, SOL_SOCKET, SO_LINGER, &(struct linger){1, 0}, sizeof(struct linger));
    socket_remove_file(socket);
    socket_close_descriptor(socket);
    buffer_deinit(&socket->output);
    list_remove(&socket->link);
    socket->is_lingering = false;
    socket_weigh(socket);
}

static void advance(struct socket *socket, bool is_abrupt, bool is_last_chance) {
    lock_acquire(&socket->lock);
    socket->is_lingering = true;
    bool ends = is_through(socket, is_abrupt) || is_last_chance;
    if (ends)
        finish(socket);
    else
        socket_weigh(socket);
    lock_release(&socket->lock);
    if (ends)
        socket_release(socket);
    else
        sockets_sweep_soon(socket->sockets);
}

void socket_linger(struct socket *socket, bool is_abrupt) {
    socket->closed_at = clock_now();
    list_move(&socket->sockets->lingering, &socket->link);
    /* No isolate pays for it any more, and peers that do not read must not use up the daemon's memory. */
    bool is_too_dear = socket->output.size && !account_stays_half_empty(&socket->sockets->broker->account, 0);
    advance(socket, is_abrupt, socket->sockets->is_stopped || is_too_dear);
}

void socket_see_out(struct socket *socket, bool is_last_chance) {
    advance(socket, false, is_last_chance);
}

void sockets_sweep_soon(struct sockets *sockets) {
    timer_arm(&sockets->broker->timers, &sockets->sweep, clock_now() + SWEEP_INTERVAL);
}

static void sweep(struct sockets *sockets, uint64_t now) {
    list_each (link, &sockets->orphans) {
        struct socket *orphan = container_of(link, struct socket, link);
        if (sockets->is_stopped || now >= orphan->closed_at + WAIT_FOR_HEIR)
            socket_dismiss(orphan, false);
        else
            sockets_sweep_soon(sockets);
    }
    list_each (link, &sockets->lingering)
        socket_see_out(container_of(link, struct socket, link), sockets->is_stopped);
}

void sockets_sweep(struct timer *timer, uint64_t now) {
    struct sockets *sockets = container_of(timer, struct sockets, sweep);
    lock_scope(&sockets->lock);
    sweep(sockets, now);
}

bool sockets_are_flushed(struct broker *broker) {
    struct sockets *sockets = sockets_of(broker);
    lock_scope(&sockets->lock);
    list_each (link, &sockets->lingering) {
        struct socket *socket = container_of(link, struct socket, link);
        lock_acquire(&socket->lock);
        bool is_flushed = is_delivered(socket);
        lock_release(&socket->lock);
        if (!is_flushed)
            return false;
    }
    return true;
}

void sockets_stop(struct broker *broker) {
    struct sockets *sockets = sockets_of(broker);
    lock_acquire(&sockets->lock);
    sockets->is_stopped = true;
    sweep(sockets, clock_now());
    lock_release(&sockets->lock);
    timer_cancel(&broker->timers, &sockets->sweep);
}
