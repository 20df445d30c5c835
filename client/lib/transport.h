/* Moves bytes to and from the daemon, and sleeps until it can. It knows nothing of frames, and the rest of
 * the library knows nothing of sockets. Errors are negative errno values. */
#pragma once

#include "client/lib/rings.h"

#include <sys/un.h>

struct transport {
    int socket;
    int wake;   /* an eventfd, with which another thread ends a wait */
    int poller; /* an epoll set of both, made on demand, so that the program's descriptor never changes */
    bool polls_for_room;
    int enclosure; /* the descriptor that the daemon passed, until it is mapped; or -1 */
    struct rings rings;
};

int transport_open(struct transport *transport, const struct sockaddr_un *address, int timeout_ms);

/* Ends the connection, also for every process that inherited it. */
void transport_hang_up(struct transport *transport);

/* Hangs up, and lets go of all but the program's descriptor, which is then never ready. */
void transport_retire(struct transport *transport);

/* Lets go of this process's descriptors, and does nothing that another process could notice. */
void transport_close(struct transport *transport);

/* Never waits. Gives the number of bytes taken, which is 0 if there is no room. */
ssize_t transport_write(struct transport *transport, struct iovec *parts, size_t count);

/* Never waits. Gives the number of bytes read, 0 if there are none yet, or -EPIPE at the end. */
ssize_t transport_read(struct transport *transport, void *bytes, size_t size);

/* Maps the rings whose descriptor has come. Without them the socket serves on. */
void transport_map_rings(struct transport *transport, uint64_t ring_size);

/* Between frames, for the writer: moves writing to the ring, if there is one and the socket has room. */
void transport_switch_output(struct transport *transport);

/* The daemon has moved to the ring. False if there is none. */
bool transport_switch_input(struct transport *transport);

/* Sleeps until there is something to read, a wake or, if asked, room to write. It may return early. */
void transport_wait(struct transport *transport, bool for_room, int timeout_ms);

/* From any thread. Every wait ends at once until transport_clear_wake. */
void transport_wake(struct transport *transport);
void transport_clear_wake(struct transport *transport);

/* A descriptor that turns readable when transport_wait would return, as of the last transport_arm. */
int transport_descriptor(struct transport *transport);

/* Takes over that descriptor from a retired transport, if it has one. */
int transport_take_descriptor(struct transport *transport, struct transport *retired);

/* To be called before the program sleeps on the descriptor. */
void transport_arm(struct transport *transport, bool for_room);
