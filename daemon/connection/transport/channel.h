/* A connection's byte stream. The bytes go through the Unix socket until each direction switches to a
 * shared-memory ring (docs/protocol.md). The socket then carries only wake-up bytes, descriptors and the
 * hang-up. A channel never blocks: it wakes its owner when it can move more. Only the owner's runner uses it.
 */
#pragma once

#include "daemon/connection/descriptors/batch_queue.h"
#include "daemon/connection/transport/event_loop.h"

enum { CHANNEL_RING_SIZE = 512 << 10 };

struct channel {
    int socket;
    int descriptor_to_send; /* goes with the next write to the socket, and is then closed; or -1 */
    struct actor *owner;
    struct event *readable, *writable;
    /* The runner clears these when the socket would block. The event loop sets them before actor_wake. */
    atomic_bool socket_has_input, socket_has_room;

    struct batch_queue received;
    bool is_out_of_step; /* the queue had no room for a batch */
    bool is_held_back;   /* a batch is next in the socket, and must wait until the user's closers catch up */
    struct timer retry;  /* looks at the socket again, after `is_held_back` */
    size_t unread_descriptors; /* those that were sent since the socket was last found empty */
    struct event *drained;     /* NULL unless a batch waits for the peer to read from the socket */

    struct ring_poller *poller;
    struct ring_pair rings;
    struct watched_ring watched;
    bool reads_ring, writes_ring;
    bool is_full;              /* the last write found no room */
    bool is_corrupt;           /* the peer has stored an invalid position in a ring */
    bool has_hung_up;          /* the socket reached its end while `reads_ring` was set */
    size_t read_after_hang_up; /* limited, since a peer can still write to the ring after it hangs up */
    uint64_t last_idle_at;
};

/* Takes ownership of the socket. Returns false if out of memory. Call channel_deinit in either case. */
bool channel_init(struct channel *channel, struct event_loop *loop, int socket, struct actor *owner);
void channel_deinit(struct channel *channel);

/* Shuts the socket down in both directions. What has already arrived can still be read. */
void channel_abort(struct channel *channel);

/* Makes the rings, and sends their descriptor with the next write. */
int channel_offer_rings(struct channel *channel, struct fault *fault);

/* Whether the peer has switched to its ring, and waits for channel_switch_output. */
static inline bool channel_must_switch_output(const struct channel *channel) {
    return channel->reads_ring && !channel->writes_ring;
}

/* Writes the switch frame, between two frames. If the socket is full, the caller must try again later. */
void channel_switch_output(struct channel *channel);

/* Call this before reading. After the switch, it discards wake-up bytes and notices a hang-up. */
void channel_drain_wakeups(struct channel *channel);

/* These return the number of bytes moved, 0 if they would block, or -1 if that direction has ended. What the
 * peer has sent can still be read after a write has failed. */
ssize_t channel_read(struct channel *channel, void *bytes, size_t size);
ssize_t channel_write(struct channel *channel, struct iovec *parts, size_t count);

/* Passes a batch with the first of the bytes, which begin with its Descriptors frame. Returns false if that
 * has to wait. Otherwise `*written` is how many of the bytes went with the batch, which may be 0, or -1 if
 * the kernel will not pass the descriptors. */
bool channel_write_batch(struct channel *channel, struct iovec *bytes, const struct batch *batch,
                         ssize_t *written);

/* Takes the oldest batch that the peer has passed. Returns false if there is none, or `is_held_back`. */
bool channel_take_batch(struct channel *channel, struct batch *out);

/* False if channel_read would surely return 0, so that the caller need not allocate a buffer. */
bool channel_has_input(struct channel *channel);

/* How many bytes the peer has written that have not been read. The next read finds them, even if the event
 * loop has not noticed them yet. */
size_t channel_measure_input(struct channel *channel);

/* Whether the peer will send nothing more, even if some of its input is still unread. */
bool channel_has_hung_up(struct channel *channel);

/* Call this at the end of a turn. It arranges to wake the owner when a full channel has room, and with
 * `wants_input` when input arrives. Returns false if that is already so, and the owner must not go idle. */
bool channel_prepare_idle(struct channel *channel, bool wants_input);
