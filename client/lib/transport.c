#include "client/lib/transport.h"

#include "client/lib/deadline.h"
#include "proto/frame.h"

#include <errno.h>
#include <poll.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <sys/time.h>
#include <unistd.h>

static int connect_despite_signals(int socket, const struct sockaddr_un *address) {
    int result;
    do
        result = connect(socket, (const struct sockaddr *)address, sizeof *address);
    while (result < 0 && errno == EINTR);
    return result;
}

int transport_open(struct transport *transport, const struct sockaddr_un *address, int timeout_ms) {
    *transport = (struct transport){.wake = -1, .poller = -1, .enclosure = -1};
    transport->socket = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    /* The send timeout bounds the connect, which blocks while the daemon's backlog is full. */
    struct timeval timeout = {timeout_ms / 1000, timeout_ms % 1000 * 1000L};
    if (transport->socket < 0 || (transport->wake = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) < 0 ||
        setsockopt(transport->socket, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof timeout) ||
        connect_despite_signals(transport->socket, address)) {
        int error = errno == EAGAIN ? ETIMEDOUT : errno;
        transport_close(transport);
        return -error;
    }
    return 0;
}

void transport_hang_up(struct transport *transport) {
    shutdown(transport->socket, SHUT_RDWR);
}

static void close_descriptor(int *descriptor) {
    if (*descriptor >= 0)
        close(*descriptor);
    *descriptor = -1;
}

static void close_connection(struct transport *transport) {
    close_descriptor(&transport->enclosure);
    ring_pair_unmap(&transport->rings.pair);
    transport->rings = (struct rings){0};
    close_descriptor(&transport->wake);
    close_descriptor(&transport->socket);
}

void transport_retire(struct transport *transport) {
    if (transport->socket < 0)
        return;
    transport_hang_up(transport);
    if (transport->poller >= 0) { /* closing would not take them out while a forked child has copies */
        epoll_ctl(transport->poller, EPOLL_CTL_DEL, transport->socket, NULL);
        epoll_ctl(transport->poller, EPOLL_CTL_DEL, transport->wake, NULL);
    }
    transport->polls_for_room = false;
    close_connection(transport);
}

void transport_close(struct transport *transport) {
    close_descriptor(&transport->poller);
    close_connection(transport);
}

static ssize_t nothing_or_error(void) {
    return errno == EAGAIN || errno == EINTR ? 0 : -errno;
}

ssize_t transport_write(struct transport *transport, struct iovec *parts, size_t count) {
    if (transport->rings.writing)
        return rings_write(&transport->rings, transport->socket, parts, count);
    struct msghdr header = {.msg_iov = parts, .msg_iovlen = count};
    ssize_t size = sendmsg(transport->socket, &header, MSG_DONTWAIT | MSG_NOSIGNAL);
    return size < 0 ? nothing_or_error() : size;
}

ssize_t transport_read(struct transport *transport, void *bytes, size_t size) {
    if (transport->rings.reading)
        return rings_read(&transport->rings, transport->socket, bytes, size, transport->poller >= 0);
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))];
    struct msghdr header = {.msg_iov = &(struct iovec){bytes, size},
                            .msg_iovlen = 1,
                            .msg_control = control,
                            .msg_controllen = CMSG_LEN(sizeof(int))};
    ssize_t got = recvmsg(transport->socket, &header, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
    if (got <= 0)
        return got == 0 ? -EPIPE : nothing_or_error();
    struct cmsghdr *rights = CMSG_FIRSTHDR(&header);
    if (rights && rights->cmsg_type == SCM_RIGHTS && rights->cmsg_len == CMSG_LEN(sizeof(int))) {
        close_descriptor(&transport->enclosure);
        memcpy(&transport->enclosure, CMSG_DATA(rights), sizeof(int));
    }
    return got;
}

void transport_map_rings(struct transport *transport, uint64_t ring_size) {
    bool is_sound = ring_size && ring_size <= INT32_MAX && !(ring_size & (ring_size - 1));
    if (is_sound && transport->enclosure >= 0)
        ring_pair_map(&transport->rings.pair, transport->enclosure, (uint32_t)ring_size, false);
    close_descriptor(&transport->enclosure);
}

void transport_switch_output(struct transport *transport) {
    /* So few bytes are written whole or not at all. */
    if (transport->rings.pair.memory && !transport->rings.writing)
        transport->rings.writing =
            transport_write(transport, &(struct iovec){SWITCH_FRAME, SWITCH_FRAME_SIZE}, 1) > 0;
}

bool transport_switch_input(struct transport *transport) {
    transport->rings.reading = transport->rings.writing;
    return transport->rings.reading;
}

/* Sleeping in recv would save this system call, but the kernel wakes such a reader for nothing whenever the
 * daemon takes what it has written. */
static bool sleep_on_socket(struct transport *transport, bool for_room, int timeout_ms) {
    struct pollfd watched[] = {{.fd = transport->socket, .events = for_room ? POLLIN | POLLOUT : POLLIN},
                               {.fd = transport->wake, .events = POLLIN}};
    return poll(watched, 2, timeout_ms) > 0 && watched[0].revents;
}

void transport_wait(struct transport *transport, bool for_room, int timeout_ms) {
    struct rings *rings = &transport->rings;
    if (!rings->writing) {
        sleep_on_socket(transport, for_room, timeout_ms);
        return;
    }
    uint64_t began = nanoseconds_now();
    if (rings_poll(rings, for_room, began))
        return;
    if (!rings_arm(rings, for_room) && sleep_on_socket(transport, false, timeout_ms) && rings->reading)
        rings_hear_bells(rings, transport->socket);
    rings->is_dense = nanoseconds_now() - began < SPIN_MAX_INTERVAL_NS;
}

void transport_wake(struct transport *transport) {
    eventfd_write(transport->wake, 1);
}

void transport_clear_wake(struct transport *transport) {
    eventfd_read(transport->wake, &(eventfd_t){0});
}

static int watch_socket(struct transport *transport, int operation) {
    struct epoll_event event = {.events = transport->polls_for_room ? EPOLLIN | EPOLLOUT : EPOLLIN};
    return epoll_ctl(transport->poller, operation, transport->socket, &event);
}

/* False with errno set. */
static bool fill_poller(struct transport *transport) {
    struct epoll_event event = {.events = EPOLLIN};
    return transport->socket < 0 ||
           (watch_socket(transport, EPOLL_CTL_ADD) == 0 &&
            epoll_ctl(transport->poller, EPOLL_CTL_ADD, transport->wake, &event) == 0);
}

int transport_take_descriptor(struct transport *transport, struct transport *retired) {
    transport->poller = retired->poller;
    if (transport->poller >= 0 && !fill_poller(transport)) {
        transport->poller = -1;
        return -errno;
    }
    retired->poller = -1;
    return 0;
}

int transport_descriptor(struct transport *transport) {
    if (transport->poller >= 0)
        return transport->poller;
    transport->poller = epoll_create1(EPOLL_CLOEXEC);
    if (transport->poller < 0 || !fill_poller(transport)) {
        int error = errno;
        close_descriptor(&transport->poller);
        return -error;
    }
    transport_arm(transport, transport->polls_for_room);
    return transport->poller;
}

void transport_arm(struct transport *transport, bool for_room) {
    if (transport->poller >= 0 && transport->rings.writing) {
        if (transport->rings.reading)
            rings_hear_bells(&transport->rings, transport->socket);
        /* Beside rings the socket has room, so asking for that makes the descriptor readable at once. */
        for_room = rings_arm(&transport->rings, for_room);
    }
    bool changes = for_room != transport->polls_for_room;
    transport->polls_for_room = for_room;
    if (changes && transport->poller >= 0)
        watch_socket(transport, EPOLL_CTL_MOD);
}
