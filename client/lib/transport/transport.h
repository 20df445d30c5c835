/* Non-blocking reads and writes to the daemon, over the socket or shared memory, and waiting until they can
 * proceed. The rest of the library knows nothing of sockets. Errors are negative errno values. */
#pragma once

#include "client/lib/transport/shm.h"

#include <sys/un.h>

struct transport {
    int socket;
    int wake;  /* an eventfd, with which another thread ends a wait */
    int epoll; /* over `socket` and `wake`, for the program's event loop; -1 until it is asked for */
    bool wants_writable;
    int shm_descriptor; /* received from the daemon and not mapped yet, or -1 */
    struct shm_transport shm;
};

int transport_open(struct transport *transport, const struct sockaddr_un *address, int timeout_ms);

/* Ends the connection, also for every process that inherited it. */
void transport_shutdown(struct transport *transport);

/* Shuts down, and closes everything but `epoll`, which stays open and is never ready. */
void transport_retire(struct transport *transport);

/* Closes this process's descriptors, and does nothing that another process could notice. */
void transport_close(struct transport *transport);

/* Returns the number of bytes written, which is 0 if there is no space. */
ssize_t transport_write(struct transport *transport, struct iovec *parts, size_t count);

/* Returns the number of bytes read, 0 if there are none yet, or -EPIPE if the daemon has hung up. */
ssize_t transport_read(struct transport *transport, void *bytes, size_t size);

/* Maps the rings from `shm_descriptor`. If that fails, the transport stays on the socket. */
void transport_map_rings(struct transport *transport, uint64_t ring_size);

/* Switches writes to the ring, if it is mapped and the socket has space. Call it only between frames. */
void transport_switch_output(struct transport *transport);

/* Switches reads to the ring. Returns false if writes have not switched, which must come first. */
bool transport_switch_input(struct transport *transport);

/* Sleeps until there is input, a transport_wake or, if wanted, space to write. It may return early. */
void transport_wait(struct transport *transport, bool wants_writable, int timeout_ms);

/* Makes every transport_wait return at once until transport_clear_wake. Any thread may call this. */
void transport_wake(struct transport *transport);
void transport_clear_wake(struct transport *transport);

/* Returns `epoll`, which is readable when transport_wait would return, as of the last transport_arm. */
int transport_poll_descriptor(struct transport *transport);

/* Takes over `epoll` from a retired transport, so that the program's descriptor survives a reconnect. */
int transport_adopt_epoll(struct transport *transport, struct transport *retired);

/* Sets what `epoll` waits for. Call it before the program sleeps on that descriptor. */
void transport_arm(struct transport *transport, bool wants_writable);
