#include "daemon/connection/channel.h"

#include "daemon/host/descriptor_reserve.h"
#include "proto/frame.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/socket.h>
#include <unistd.h>

static void on_socket_ready(evutil_socket_t socket, short what, void *argument) {
    (void)socket;
    struct channel *channel = argument;
    relaxed_store(what & EV_READ ? &channel->socket_has_input : &channel->socket_has_room, true);
    actor_wake(channel->owner);
}

bool channel_init(struct channel *channel, struct event_loop *loop, int socket, struct actor *owner) {
    *channel = (struct channel){.socket = socket,
                                .descriptor_to_send = -1,
                                .owner = owner,
                                .socket_has_room = true,
                                .poller = &loop->poller,
                                .watched.owner = owner};
    list_init(&channel->watched.link);
    /* Edge-triggered, so that the loop sleeps while another thread reads, or while reading is paused. */
    channel->readable = event_new(loop->base, socket, EV_READ | EV_ET | EV_PERSIST, on_socket_ready, channel);
    channel->writable = event_new(loop->base, socket, EV_WRITE | EV_ET, on_socket_ready, channel);
    return channel->readable && channel->writable && event_add(channel->readable, NULL) == 0;
}

void channel_deinit(struct channel *channel) {
    if (channel->rings.memory) {
        ring_poller_unwatch(channel->poller, &channel->watched);
        ring_pair_unmap(&channel->rings);
        account_refund(channel->owner->account, ring_pair_size(CHANNEL_RING_SIZE));
    }
    /* event_free waits for a callback that is running, so on_socket_ready cannot run after this. */
    if (channel->readable)
        event_free(channel->readable);
    if (channel->writable)
        event_free(channel->writable);
    if (channel->descriptor_to_send >= 0)
        close(channel->descriptor_to_send);
    descriptor_reserve_give(channel->socket);
}

void channel_abort(struct channel *channel) {
    shutdown(channel->socket, SHUT_RDWR);
}

static ssize_t read_socket(struct channel *channel, void *bytes, size_t size) {
    /* Clear the flag before recv. Clearing it afterwards could lose an event that came in between. */
    if (!atomic_exchange(&channel->socket_has_input, false))
        return 0;
    ssize_t got = recv(channel->socket, bytes, size, 0);
    if (got < 0 && errno == EAGAIN)
        return 0;
    relaxed_store(&channel->socket_has_input, true);
    return got > 0 ? got : -1;
}

static ssize_t send_with_descriptor(struct channel *channel, struct msghdr header) {
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))] = {0};
    header.msg_control = control;
    header.msg_controllen = sizeof control;
    struct cmsghdr *rights = CMSG_FIRSTHDR(&header);
    rights->cmsg_level = SOL_SOCKET;
    rights->cmsg_type = SCM_RIGHTS;
    rights->cmsg_len = CMSG_LEN(sizeof(int));
    memcpy(CMSG_DATA(rights), &channel->descriptor_to_send, sizeof(int));
    ssize_t sent = sendmsg(channel->socket, &header, MSG_NOSIGNAL);
    if (sent >= 0 || errno != EAGAIN) {
        close(channel->descriptor_to_send);
        channel->descriptor_to_send = -1;
    }
    return sent;
}

static ssize_t write_socket(struct channel *channel, struct iovec *parts, size_t count) {
    if (!relaxed_load(&channel->socket_has_room))
        return 0;
    struct msghdr header = {.msg_iov = parts, .msg_iovlen = count};
    ssize_t sent = channel->descriptor_to_send >= 0 ? send_with_descriptor(channel, header) : -1;
    /* If the kernel refuses to pass the descriptor, send only the bytes. The peer then stays on the
     * socket. */
    if (sent < 0 && channel->descriptor_to_send < 0)
        sent = sendmsg(channel->socket, &header, MSG_NOSIGNAL);
    if (sent >= 0)
        return sent;
    relaxed_store(&channel->socket_has_room, false);
    if (errno == EAGAIN && event_add(channel->writable, NULL) == 0)
        return 0;
    channel_abort(channel);
    return -1;
}

/* The result does not matter: a full socket already holds wake-up bytes for the peer. */
static void send_wakeup(struct channel *channel) {
    send(channel->socket, "", 1, MSG_NOSIGNAL);
}

int channel_offer_rings(struct channel *channel, struct fault *fault) {
    struct account *account = channel->owner->account;
    size_t size = ring_pair_size(CHANNEL_RING_SIZE);
    if (channel->rings.memory)
        return fault_set(fault, ISO_E_INVALID, "this connection has its rings already");
    /* Rings only add speed, so they must not take memory that messages need. */
    if (!account_stays_half_empty(account, size))
        return fault_set(fault, ISO_E_LIMIT, "no rings while %s",
                         account_is_quota(account)
                             ? "they would pass half of what the limits user_memory and memory allow"
                             : "the daemon is past half of its limit memory");
    /* Sealed, since a peer that shrank it would have us die of SIGBUS. */
    int memory = memfd_create("isoport", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (memory < 0 || ftruncate(memory, (off_t)size) ||
        fcntl(memory, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) ||
        !ring_pair_map(&channel->rings, memory, CHANNEL_RING_SIZE, true)) {
        fault_format(fault, ISO_E_LIMIT, "cannot make shared memory: %m");
        if (memory >= 0)
            close(memory);
        return ISO_E_LIMIT;
    }
    account_charge(account, size);
    channel->descriptor_to_send = memory;
    return 0;
}

void channel_switch_output(struct channel *channel) {
    /* So few bytes are written whole or not at all. An error shows again at the next read of the socket. */
    struct iovec frame = {SWITCH_FRAME, SWITCH_FRAME_SIZE};
    channel->writes_ring = write_socket(channel, &frame, 1) != 0;
}

void channel_drain_wakeups(struct channel *channel) {
    if (!channel->reads_ring || channel->has_hung_up)
        return;
    char wakeups[512];
    ssize_t got = read_socket(channel, wakeups, sizeof wakeups);
    if (got > 0) /* a hang-up may follow the bytes, and would cause no further event */
        got = read_socket(channel, wakeups, sizeof wakeups);
    channel->has_hung_up = got < 0;
}

ssize_t channel_read(struct channel *channel, void *bytes, size_t size) {
    if (!channel->reads_ring)
        return read_socket(channel, bytes, size);
    bool wakes_peer;
    ssize_t got = ring_read(&channel->rings.in, bytes, size, &wakes_peer);
    channel->is_corrupt |= got < 0;
    /* Until the output switches, a wake-up byte would corrupt the frames. The switch frame wakes the peer. */
    if (wakes_peer && channel->writes_ring)
        send_wakeup(channel);
    if (!channel->has_hung_up || got < 0)
        return got;
    channel->read_after_hang_up += (size_t)got;
    return got && channel->read_after_hang_up <= CHANNEL_RING_SIZE ? got : -1;
}

static ssize_t write_ring(struct channel *channel, struct iovec *parts, size_t count) {
    bool wakes_peer;
    ssize_t sent = ring_write(&channel->rings.out, parts, count, &wakes_peer);
    if (wakes_peer)
        send_wakeup(channel);
    channel->is_corrupt |= sent < 0;
    if (sent < 0)
        channel_abort(channel);
    return sent;
}

ssize_t channel_write(struct channel *channel, struct iovec *parts, size_t count) {
    ssize_t sent =
        channel->writes_ring ? write_ring(channel, parts, count) : write_socket(channel, parts, count);
    channel->is_full = sent == 0;
    return sent;
}

bool channel_has_input(struct channel *channel) {
    if (!channel->reads_ring)
        return relaxed_load(&channel->socket_has_input);
    return channel->has_hung_up || ring_has_input(&channel->rings.in);
}

size_t channel_measure_input(struct channel *channel) {
    int in_socket = 0;
    if (!channel->reads_ring && ioctl(channel->socket, FIONREAD, &in_socket) == 0 && in_socket > 0)
        relaxed_store(&channel->socket_has_input, true);
    /* The peer can write any position, and channel_read finds out if that is impossible. */
    size_t in_ring = channel->rings.memory ? MIN(ring_input_size(&channel->rings.in), CHANNEL_RING_SIZE) : 0;
    return (size_t)in_socket + in_ring;
}

bool channel_has_hung_up(struct channel *channel) {
    if (channel->reads_ring)
        return channel->has_hung_up;
    return poll(&(struct pollfd){.fd = channel->socket, .events = POLLRDHUP}, 1, 0) > 0;
}

/* Gives a busy input ring to the poller, or else asks the peer for a wake-up. False if input has arrived. */
static bool arm_input(struct channel *channel) {
    uint64_t now = clock_now();
    bool is_busy = now - channel->last_idle_at < SPIN_MAX_INTERVAL_NS;
    channel->last_idle_at = now;
    if (is_busy && ring_poller_watch(channel->poller, &channel->watched, &channel->rings.in, now))
        return true;
    ring_request_wakeup(&channel->rings.in);
    return !ring_has_input(&channel->rings.in);
}

bool channel_prepare_idle(struct channel *channel, bool wants_input) {
    if (!channel->reads_ring)
        return true;
    if (channel->writes_ring && channel->is_full) {
        ring_request_wakeup(&channel->rings.out);
        if (ring_has_room(&channel->rings.out))
            return false;
    }
    if (channel->is_corrupt || relaxed_load(&channel->socket_has_input))
        return false;
    return !wants_input || arm_input(channel);
}
