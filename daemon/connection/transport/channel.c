#include "daemon/connection/transport/channel.h"

#include "daemon/host/descriptor_reserve.h"
#include "proto/frame.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/sockios.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/socket.h>
#include <unistd.h>

enum {
    RETRY_MS = 5,
    WAKEUPS_PER_READ = 512,
    MOST_WAKEUP_READS = 1024, /* this many empty any socket that the peer is not filling */
    /* The kernel counts more than this for any unread message. It wakes a writer before it is down to 0. */
    EMPTY_SOCKET_SIZE = 128,
};

static void on_socket_ready(evutil_socket_t socket, short what, void *argument) {
    (void)socket;
    struct channel *channel = argument;
    relaxed_store(what & EV_READ ? &channel->socket_has_input : &channel->socket_has_room, true);
    actor_wake(channel->owner);
}

static void on_retry(struct timer *timer, uint64_t now) {
    (void)now;
    on_socket_ready(-1, EV_READ, container_of(timer, struct channel, retry));
}

bool channel_init(struct channel *channel, struct event_loop *loop, int socket, struct actor *owner) {
    *channel = (struct channel){.socket = socket,
                                .descriptor_to_send = -1,
                                .owner = owner,
                                .socket_has_room = true,
                                .poller = &loop->poller,
                                .watched.owner = owner};
    list_init(&channel->watched.link);
    channel->received.limits = &owner->broker->limits;
    if (!(channel->received.quota = descriptor_quota_open(owner->identity.uid)))
        return false;
    /* Otherwise a read would discard an urgent byte, and so close the descriptors that came with it. */
    setsockopt(socket, SOL_SOCKET, SO_OOBINLINE, &(int){1}, sizeof(int));
    /* Edge-triggered, so that the loop sleeps while another thread reads, or while reading is paused. */
    channel->readable = event_new(loop->base, socket, EV_READ | EV_ET | EV_PERSIST, on_socket_ready, channel);
    channel->writable = event_new(loop->base, socket, EV_WRITE | EV_ET, on_socket_ready, channel);
    return channel->readable && channel->writable && event_add(channel->readable, NULL) == 0;
}

/* Copies the socket's next bytes without taking them. */
static ssize_t peek(int socket, void *bytes, size_t size, bool *has_batch) {
    struct msghdr header = {.msg_iov = &(struct iovec){bytes, size}, .msg_iovlen = 1};
    ssize_t got = recvmsg(socket, &header, MSG_PEEK);
    *has_batch = got > 0 && (header.msg_flags & MSG_CTRUNC);
    return got;
}

/* Closing a socket also closes the descriptors that are unread in it, which can block. */
static void close_socket(struct channel *channel) {
    char bytes[4096];
    int unread = 0;
    bool has_batch = false;
    shutdown(channel->socket, SHUT_RD);
    ioctl(channel->socket, FIONREAD, &unread);
    if (!channel->received.quota || !unread ||
        (peek(channel->socket, bytes, sizeof bytes, &has_batch) == unread && !has_batch)) {
        descriptor_reserve_give(channel->socket);
        return;
    }
    channel_abort(channel);
    descriptor_discard_socket(channel->received.quota, channel->socket);
}

static void stop_watching_drain(struct channel *channel) {
    if (channel->drained)
        event_free(channel->drained);
    channel->drained = NULL;
}

void channel_deinit(struct channel *channel) {
    if (channel->retry.on_expiry)
        timer_cancel(&channel->owner->broker->timers, &channel->retry);
    stop_watching_drain(channel);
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
    close_socket(channel);
    batch_queue_deinit(&channel->received);
}

void channel_abort(struct channel *channel) {
    shutdown(channel->socket, SHUT_RDWR);
}

/* While the user's closers are behind, only bytes without descriptors may be read. Returns false if the read
 * must wait, and otherwise lowers `*size` to what is safe. */
static __attribute__((cold, noinline)) bool limit_to_plain_bytes(struct channel *channel, void *bytes,
                                                                 size_t *size) {
    ssize_t got = peek(channel->socket, bytes, *size, &channel->is_held_back);
    if (got < 0 && errno == EAGAIN)
        return false;
    *size = got > 0 ? (size_t)got : *size;
    if (!channel->is_held_back)
        return true;
    if (!channel->retry.on_expiry)
        channel->retry.on_expiry = on_retry;
    timer_arm(&channel->owner->broker->timers, &channel->retry, clock_now() + RETRY_MS * MILLISECOND);
    return false;
}

static __attribute__((flatten)) ssize_t read_socket(struct channel *channel, void *bytes, size_t size) {
    /* Clear the flag before recv. Clearing it afterwards could lose an event that came in between. */
    if (!atomic_exchange(&channel->socket_has_input, false))
        return 0;
    channel->is_held_back = false;
    if (descriptor_quota_is_backed_up(channel->received.quota) &&
        !limit_to_plain_bytes(channel, bytes, &size))
        return 0;
    /* A plain recv would have the kernel close any descriptors on this thread. */
    struct received_batch batch;
    ssize_t got = receive_with_descriptors(channel->socket, bytes, size, &batch);
    if (got < 0 && errno == EAGAIN)
        return 0;
    if (batch.count || batch.is_truncated)
        channel->is_out_of_step |= !batch_queue_add(&channel->received, &batch);
    relaxed_store(&channel->socket_has_input, true);
    return got > 0 ? got : -1;
}

static ssize_t send_with_rings(struct channel *channel, struct iovec *parts, size_t count) {
    ssize_t sent = send_with_descriptors(channel->socket, parts, count, &channel->descriptor_to_send, 1);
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
    ssize_t sent = channel->descriptor_to_send >= 0 ? send_with_rings(channel, parts, count) : -1;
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
    char wakeups[WAKEUPS_PER_READ];
    ssize_t got = read_socket(channel, wakeups, sizeof wakeups);
    if (got > 0) /* a hang-up may follow the bytes, and would cause no further event */
        got = read_socket(channel, wakeups, sizeof wakeups);
    channel->has_hung_up = got < 0;
}

bool channel_take_batch(struct channel *channel, struct batch *out) {
    for (int reads = 0; channel->is_out_of_step || !batch_queue_take(&channel->received, out); reads++) {
        char wakeups[WAKEUPS_PER_READ];
        if (channel->is_out_of_step || !channel->reads_ring || reads == MOST_WAKEUP_READS)
            return false;
        relaxed_store(&channel->socket_has_input, true); /* the event loop may not have noticed yet */
        if (read_socket(channel, wakeups, sizeof wakeups) <= 0)
            return false;
    }
    return true;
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

/* Descriptors in a socket count against the daemon's limit on open files until the peer reads them, and past
 * that limit the kernel would pass none to anybody. So a peer that does not read gets only a few. */
static bool has_room_for_descriptors(struct channel *channel, size_t count) {
    int unread;
    if (channel->unread_descriptors + count > MESSAGE_MAX_DESCRIPTORS &&
        (ioctl(channel->socket, SIOCOUTQ, &unread) || unread < EMPTY_SOCKET_SIZE))
        channel->unread_descriptors = 0;
    return channel->unread_descriptors + count <= MESSAGE_MAX_DESCRIPTORS;
}

/* The event comes each time that the peer has read a message. */
static bool watch_drain(struct channel *channel) {
    if (channel->drained)
        return true;
    channel->drained = event_new(event_get_base(channel->readable), channel->socket,
                                 EV_WRITE | EV_ET | EV_PERSIST, on_socket_ready, channel);
    return channel->drained && event_add(channel->drained, NULL) == 0;
}

bool channel_write_batch(struct channel *channel, struct iovec *bytes, const struct batch *batch,
                         ssize_t *written) {
    struct iovec wakeup = {"", 1};
    channel->is_full = false;
    for (bool is_watching = channel->drained;; is_watching = true) {
        if (has_room_for_descriptors(channel, batch->count)) {
            *written = send_with_descriptors(channel->socket, channel->writes_ring ? &wakeup : bytes, 1,
                                             batch->descriptors, batch->count);
            if (*written >= 0 || errno != EAGAIN)
                break;
        }
        if (is_watching)
            return false;
        if (!watch_drain(channel)) {
            *written = -1;
            break;
        }
    }
    stop_watching_drain(channel);
    if (*written < 0) /* if the socket has failed, the next write finds that out */
        return true;
    channel->unread_descriptors += batch->count;
    if (channel->writes_ring)
        *written = 0;
    return true;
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
