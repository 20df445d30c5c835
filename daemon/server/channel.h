/* A connection's bytes, which go through its socket until each direction switches to a ring. The socket then
 * carries only bells and the hang-up. It knows nothing of frames, and never blocks. For the owner's runner.
 */
#pragma once

#include "daemon/server/event_loop.h"
#include "daemon/server/wire.h"

enum { CHANNEL_RING_SIZE = 512 << 10 };

struct channel {
    struct wire wire;
    struct ring_poller *poller;
    struct ring_pair rings;
    struct watched_ring watched;
    bool reads_ring, writes_ring;
    bool is_full;          /* the last write found no room */
    bool is_corrupt;       /* the peer has written an impossible position */
    bool has_hung_up;      /* as the socket said, after the switch */
    size_t read_since_end; /* a ring is still writable after a hang-up, so what is taken from it is bounded */
    uint64_t last_rest;
};

/* As wire_init. */
bool channel_init(struct channel *channel, struct event_loop *loop, int socket, struct actor *owner);
void channel_deinit(struct channel *channel);

/* Makes the rings, and passes their descriptor with the next write. */
int channel_offer_rings(struct channel *channel, struct fault *fault);

/* Whether the peer has switched, and waits for channel_switch_output. */
static inline bool channel_owes_switch(const struct channel *channel) {
    return channel->reads_ring && !channel->writes_ring;
}

/* Between frames. If the socket has no room, it is still owed. */
void channel_switch_output(struct channel *channel);

/* First in each round of a turn. */
void channel_hear_bells(struct channel *channel);

/* As wire_read and wire_write. */
ssize_t channel_read(struct channel *channel, void *bytes, size_t size);
ssize_t channel_write(struct channel *channel, struct iovec *parts, size_t count);

/* Whether a read is worth a buffer. */
bool channel_has_input(struct channel *channel);

bool channel_has_hung_up(struct channel *channel);

/* Last in a turn: sees to it that the owner is wake_pending when there is room, and if it wants that, input.
 * False if there is already. */
bool channel_rest(struct channel *channel, bool wants_input);
