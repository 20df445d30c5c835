#include "client/lib/transport/transport.h"

#include "client/lib/transport/deadline.h"
#include "proto/frame.h"

#include <errno.h>
#include <poll.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <sys/time.h>
#include <unistd.h>

static int connect_retrying_eintr(int socket, const struct sockaddr_un *address) {
    int result;
    do
        result = connect(socket, (const struct sockaddr *)address, sizeof *address);
    while (result < 0 && errno == EINTR);
    return result;
}

int transport_open(struct transport *transport, const struct sockaddr_un *address, int timeout_ms) {
    *transport = (struct transport){.wake = -1, .epoll = -1};
    transport->socket = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    /* The send timeout bounds the connect, which blocks while the daemon's backlog is full. */
    struct timeval timeout = {timeout_ms / 1000, timeout_ms % 1000 * 1000L};
    if (transport->socket < 0 || (transport->wake = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) < 0 ||
        setsockopt(transport->socket, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof timeout) ||
        connect_retrying_eintr(transport->socket, address)) {
        int error = errno == EAGAIN ? ETIMEDOUT : errno;
        transport_close(transport);
        return -error;
    }
    return 0;
}

void transport_shutdown(struct transport *transport) {
    shutdown(transport->socket, SHUT_RDWR);
}

static void close_descriptor(int *descriptor) {
    if (*descriptor >= 0)
        close(*descriptor);
    *descriptor = -1;
}

static void close_connection(struct transport *transport) {
    batch_queue_clear(&transport->received);
    transport->is_socket_full = false;
    ring_pair_unmap(&transport->shm.pair);
    transport->shm = (struct shm_transport){0};
    close_descriptor(&transport->wake);
    close_descriptor(&transport->socket);
}

void transport_retire(struct transport *transport) {
    if (transport->socket < 0)
        return;
    transport_shutdown(transport);
    if (transport->epoll >= 0) { /* close(2) would not remove them while a forked child has copies */
        epoll_ctl(transport->epoll, EPOLL_CTL_DEL, transport->socket, NULL);
        epoll_ctl(transport->epoll, EPOLL_CTL_DEL, transport->wake, NULL);
    }
    transport->wants_writable = false;
    close_connection(transport);
}

void transport_close(struct transport *transport) {
    close_descriptor(&transport->epoll);
    close_connection(transport);
}

static ssize_t zero_or_errno(void) {
    return errno == EAGAIN || errno == EINTR ? 0 : -errno;
}

ssize_t transport_write(struct transport *transport, struct iovec *parts, size_t count) {
    if (transport->shm.writing)
        return shm_write(&transport->shm, transport->socket, parts, count);
    struct msghdr header = {.msg_iov = parts, .msg_iovlen = count};
    ssize_t size = sendmsg(transport->socket, &header, MSG_DONTWAIT | MSG_NOSIGNAL);
    return size < 0 ? zero_or_errno() : size;
}

ssize_t transport_write_batch(struct transport *transport, struct iovec *parts, size_t count,
                              const struct batch *batch, enum batch_outcome *outcome) {
    bool uses_ring = transport->shm.writing;
    struct iovec wakeup = {"", 1};
    ssize_t sent = send_with_descriptors(transport->socket, uses_ring ? &wakeup : parts,
                                         uses_ring ? 1 : count, batch->descriptors, batch->count);
    /* If the socket has failed, the write that follows a refusal finds that out. */
    *outcome = sent >= 0 ? BATCH_PASSED : zero_or_errno() ? BATCH_REFUSED : BATCH_WAITS;
    transport->is_socket_full = uses_ring && *outcome == BATCH_WAITS;
    if (sent < 0)
        return 0;
    return uses_ring ? transport_write(transport, parts, count) : sent;
}

ssize_t transport_read(struct transport *transport, void *bytes, size_t size) {
    if (transport->shm.reading)
        return shm_read(&transport->shm, transport->socket, &transport->received, bytes, size,
                        transport->epoll >= 0);
    ssize_t got = transport->expects_descriptors
                      ? batch_queue_receive(&transport->received, transport->socket, bytes, size)
                      : recv(transport->socket, bytes, size, MSG_DONTWAIT);
    return got > 0 ? got : got == 0 ? -EPIPE : zero_or_errno();
}

struct batch *transport_take_batch(struct transport *transport) {
    struct shm_transport *shm = &transport->shm;
    while (batch_queue_is_empty(&transport->received) && shm->reading && !shm->has_ended &&
           shm_drain_wakeups(shm, transport->socket, &transport->received)) {
    }
    return batch_queue_take(&transport->received);
}

void transport_map_rings(struct transport *transport, const struct batch *memory, uint64_t ring_size) {
    bool is_valid = ring_size && ring_size <= INT32_MAX && !(ring_size & (ring_size - 1));
    if (is_valid && memory)
        ring_pair_map(&transport->shm.pair, memory->descriptors[0], (uint32_t)ring_size, false);
}

void transport_switch_output(struct transport *transport) {
    /* A write this small is never partial. */
    if (transport->shm.pair.memory && !transport->shm.writing)
        transport->shm.writing =
            transport_write(transport, &(struct iovec){SWITCH_FRAME, SWITCH_FRAME_SIZE}, 1) > 0;
}

bool transport_switch_input(struct transport *transport) {
    transport->shm.reading = transport->shm.writing;
    return transport->shm.reading;
}

/* Blocking in recv would save a system call, but the kernel wakes such a reader needlessly whenever the
 * daemon reads from the socket. */
static bool sleep_on_socket(struct transport *transport, bool wants_writable, int timeout_ms) {
    struct pollfd watched[] = {
        {.fd = transport->socket, .events = wants_writable ? POLLIN | POLLOUT : POLLIN},
        {.fd = transport->wake, .events = POLLIN}};
    return poll(watched, 2, timeout_ms) > 0 && watched[0].revents;
}

void transport_wait(struct transport *transport, bool wants_writable, int timeout_ms) {
    struct shm_transport *shm = &transport->shm;
    if (!shm->writing) {
        sleep_on_socket(transport, wants_writable, timeout_ms);
        return;
    }
    bool wants_socket = wants_writable && transport->is_socket_full;
    wants_writable &= !wants_socket;
    uint64_t began = nanoseconds_now();
    if (shm_spin(shm, wants_writable, began))
        return;
    if (!shm_arm(shm, wants_writable) && sleep_on_socket(transport, wants_socket, timeout_ms) && shm->reading)
        shm_drain_wakeups(shm, transport->socket, &transport->received);
    shm->last_wait_was_short = nanoseconds_now() - began < SPIN_MAX_INTERVAL_NS;
}

void transport_wake(struct transport *transport) {
    eventfd_write(transport->wake, 1);
}

void transport_clear_wake(struct transport *transport) {
    eventfd_read(transport->wake, &(eventfd_t){0});
}

static int control_socket_events(struct transport *transport, int operation) {
    struct epoll_event event = {.events = transport->wants_writable ? EPOLLIN | EPOLLOUT : EPOLLIN};
    return epoll_ctl(transport->epoll, operation, transport->socket, &event);
}

/* Returns false with errno set on failure. */
static bool register_with_epoll(struct transport *transport) {
    struct epoll_event event = {.events = EPOLLIN};
    return transport->socket < 0 ||
           (control_socket_events(transport, EPOLL_CTL_ADD) == 0 &&
            epoll_ctl(transport->epoll, EPOLL_CTL_ADD, transport->wake, &event) == 0);
}

int transport_adopt_epoll(struct transport *transport, struct transport *retired) {
    transport->epoll = retired->epoll;
    if (transport->epoll >= 0 && !register_with_epoll(transport)) {
        transport->epoll = -1;
        return -errno;
    }
    retired->epoll = -1;
    return 0;
}

int transport_poll_descriptor(struct transport *transport) {
    if (transport->epoll >= 0)
        return transport->epoll;
    transport->epoll = epoll_create1(EPOLL_CLOEXEC);
    if (transport->epoll < 0 || !register_with_epoll(transport)) {
        int error = errno;
        close_descriptor(&transport->epoll);
        return -error;
    }
    transport_arm(transport, transport->wants_writable);
    return transport->epoll;
}

void transport_arm(struct transport *transport, bool wants_writable) {
    if (transport->epoll >= 0 && transport->shm.writing) {
        if (transport->shm.reading)
            shm_drain_wakeups(&transport->shm, transport->socket, &transport->received);
        /* With rings the socket is usually writable, so waiting for EPOLLOUT makes `epoll` ready at once. */
        bool wants_socket = wants_writable && transport->is_socket_full;
        wants_writable = shm_arm(&transport->shm, wants_writable && !wants_socket) || wants_socket;
    }
    bool changes = wants_writable != transport->wants_writable;
    transport->wants_writable = wants_writable;
    if (changes && transport->epoll >= 0)
        control_socket_events(transport, EPOLL_CTL_MOD);
}
