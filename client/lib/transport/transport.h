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
    bool expects_descriptors; /* the daemon passes none until it is asked to, and a plain recv is cheaper */
    bool is_socket_full;      /* a batch waits for space in the socket, although bytes go through the ring */
    struct batch_queue received;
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

enum batch_outcome { BATCH_WAITS, BATCH_PASSED, BATCH_REFUSED };

/* Does the work of transport_write, and passes the batch no later than the first byte. If the kernel refuses
 * the batch, or it has to wait, nothing is written. */
ssize_t transport_write_batch(struct transport *transport, struct iovec *parts, size_t count,
                              const struct batch *batch, enum batch_outcome *outcome);

/* Takes the oldest batch from the daemon. Returns NULL if that was lost, or if there is none. */
struct batch *transport_take_batch(struct transport *transport);

/* Maps the rings from the batch, which may be NULL. If that fails, the transport stays on the socket. */
void transport_map_rings(struct transport *transport, const struct batch *memory, uint64_t ring_size);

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
