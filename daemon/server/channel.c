#include "daemon/server/channel.h"

#include "proto/frame.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

static struct account *account_of(struct channel *channel) {
    return channel->wire.owner->account;
}

bool channel_init(struct channel *channel, struct event_loop *loop, int socket, struct actor *owner) {
    *channel = (struct channel){.poller = &loop->poller, .watched.owner = owner};
    list_init(&channel->watched.link);
    return wire_init(&channel->wire, loop->base, socket, owner);
}

void channel_deinit(struct channel *channel) {
    if (channel->rings.memory) {
        ring_poller_unwatch(channel->poller, &channel->watched);
        ring_pair_unmap(&channel->rings);
        account_refund(account_of(channel), ring_pair_size(CHANNEL_RING_SIZE));
    }
    wire_deinit(&channel->wire);
}

int channel_offer_rings(struct channel *channel, struct fault *fault) {
    struct account *account = account_of(channel);
    size_t size = ring_pair_size(CHANNEL_RING_SIZE);
    if (channel->rings.memory)
        return fault_set(fault, ISO_E_INVALID, "this connection has its rings already");
    /* Rings only make things faster, so they must not crowd messages out. */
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
    channel->wire.enclosure = memory;
    return 0;
}

void channel_switch_output(struct channel *channel) {
    /* So few bytes are written whole or not at all. A failure shows again when the socket is next read. */
    struct iovec frame = {SWITCH_FRAME, SWITCH_FRAME_SIZE};
    channel->writes_ring = wire_write(&channel->wire, &frame, 1) != 0;
}

void channel_hear_bells(struct channel *channel) {
    if (!channel->reads_ring || channel->has_hung_up)
        return;
    char bells[512];
    ssize_t got = wire_read(&channel->wire, bells, sizeof bells);
    if (got > 0) /* a hang-up may be behind them, and gives no edge of its own */
        got = wire_read(&channel->wire, bells, sizeof bells);
    channel->has_hung_up = got < 0;
}

ssize_t channel_read(struct channel *channel, void *bytes, size_t size) {
    if (!channel->reads_ring)
        return wire_read(&channel->wire, bytes, size);
    bool wakes_peer;
    ssize_t got = ring_read(&channel->rings.in, bytes, size, &wakes_peer);
    channel->is_corrupt |= got < 0;
    /* Until the switch, a bell would land among frames. The switch wakes the peer anyway. */
    if (wakes_peer && channel->writes_ring)
        wire_ring_bell(&channel->wire);
    if (!channel->has_hung_up || got < 0)
        return got;
    channel->read_since_end += (size_t)got;
    return got && channel->read_since_end <= CHANNEL_RING_SIZE ? got : -1;
}

static ssize_t write_ring(struct channel *channel, struct iovec *parts, size_t count) {
    bool wakes_peer;
    ssize_t sent = ring_write(&channel->rings.out, parts, count, &wakes_peer);
    if (wakes_peer)
        wire_ring_bell(&channel->wire);
    channel->is_corrupt |= sent < 0;
    if (sent < 0)
        wire_cut(&channel->wire);
    return sent;
}

ssize_t channel_write(struct channel *channel, struct iovec *parts, size_t count) {
    ssize_t sent =
        channel->writes_ring ? write_ring(channel, parts, count) : wire_write(&channel->wire, parts, count);
    channel->is_full = sent == 0;
    return sent;
}

bool channel_has_input(struct channel *channel) {
    if (!channel->reads_ring)
        return relaxed_load(&channel->wire.has_input);
    return channel->has_hung_up || ring_has_input(&channel->rings.in);
}

bool channel_has_hung_up(struct channel *channel) {
    return channel->reads_ring ? channel->has_hung_up : wire_has_hung_up(&channel->wire);
}

static bool await_input(struct channel *channel) {
    uint64_t now = clock_now();
    bool is_dense = now - channel->last_rest < SPIN_MAX_INTERVAL_NS;
    channel->last_rest = now;
    if (is_dense && ring_poller_watch(channel->poller, &channel->watched, &channel->rings.in, now))
        return true;
    ring_request_wakeup(&channel->rings.in);
    return !ring_has_input(&channel->rings.in);
}

bool channel_rest(struct channel *channel, bool wants_input) {
    if (!channel->reads_ring)
        return true;
    if (channel->writes_ring && channel->is_full) {
        ring_request_wakeup(&channel->rings.out);
        if (ring_has_room(&channel->rings.out))
            return false;
    }
    if (channel->is_corrupt || relaxed_load(&channel->wire.has_input))
        return false;
    return !wants_input || await_input(channel);
}
