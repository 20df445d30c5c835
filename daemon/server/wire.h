/* A connection's socket. It never blocks, and pokes its owner when it can move more.
 * For the owner's runner, on any thread; the loop only raises the two flags. */
#pragma once

#include "daemon/actor/actor.h"

#include <event2/event.h>
#include <sys/uio.h>

struct wire {
    int socket;
    int enclosure; /* a descriptor to pass with the next write, and then close; or -1 */
    struct actor *owner;
    struct event *readable, *writable;
    atomic_bool has_input, has_room; /* false only once an attempt has found none; the poke orders them */
};

/* Takes the socket, even if it fails for lack of memory. wire_deinit follows either way. */
bool wire_init(struct wire *wire, struct event_base *base, int socket, struct actor *owner);
void wire_deinit(struct wire *wire);

/* Each gives the number of bytes moved, 0 if none can be just now, or -1 if none ever will. What the peer
 * sent can still be read after a write has failed. */
ssize_t wire_read(struct wire *wire, void *bytes, size_t size);
ssize_t wire_write(struct wire *wire, struct iovec *parts, size_t count);

/* One byte. If there is no room for it, the peer has bells enough to hear. */
void wire_ring_bell(struct wire *wire);

/* Ends both directions, but for what has arrived. */
void wire_cut(struct wire *wire);

/* For a reader that has stopped short of the end: whether the peer will send nothing further. */
bool wire_has_hung_up(struct wire *wire);
