/* The connection to NATS, and the one thread that may block on it.
 *
 * libnats runs in its event-loop mode, so it starts no reader, flusher or delivery thread: each would cost a
 * wake-up on every call. The link's thread connects, reads, and runs the errands that its reading makes
 * ready. Other threads append to an outbox, and write it out themselves only if that cannot block. */
#pragma once

#include "daemon/cluster/permission.h"
#include "daemon/cluster/publication.h"
#include "daemon/sched/scheduler.h"
#include "daemon/service/config/config.h"

enum { SMALLEST_PAYLOAD = 512 };

/* In the order in which they are read, so that a daemon's last packet comes before its farewell. */
enum inlet { INLET_PACKETS, INLET_HELLOS, INLET_PLAIN, INLET_COUNT };

struct arrival {
    enum inlet inlet;
    const char *subject, *reply; /* `reply` may be NULL */
    const void *data;
    size_t size;
};

/* Called on the link's thread, with no lock held. */
struct link_listener {
    void (*connected)(struct link_listener *listener, const char *address);
    void (*disconnected)(struct link_listener *listener, const char *why); /* after each failed try too */
    void (*received)(struct link_listener *listener, const struct arrival *arrivals, size_t count);
    void (*drained)(struct link_listener *listener); /* after link_has_room said no */

    /* Before a connection's first arrival, and whenever the limit changes. Until then, publish nothing larger
     * than SMALLEST_PAYLOAD: an account's limit can be lower than the one that the server first gave. */
    void (*max_payload_set)(struct link_listener *listener, size_t max_payload);

    /* link_publish took the message, but it was never sent. The fault is ISO_E_TOO_LARGE if max_payload has
     * shrunk meanwhile, and ISO_E_UNREACHABLE if the connection was lost. */
    void (*publish_failed)(struct link_listener *listener, const struct publication *publication,
                           const struct fault *fault);

    /* The server has refused one message or one subscription. */
    void (*denied)(struct link_listener *listener, const struct violation *violation);
};

struct link;

/* `config` must outlast it. NULL on failure, with errno set. */
struct link *link_new(const struct config_cluster *config, const struct subject inlets[static INLET_COUNT],
                      struct scheduler *scheduler, struct link_listener *listener);
bool link_start(struct link *link); /* does nothing the second time */

/* Writes what it can of the outbox, and ends the thread. False if that is still blocked at the deadline. */
bool link_stop(struct link *link, uint64_t deadline);
void link_free(struct link *link);

/* The rest is for any thread, and never blocks. */

/* Whether less than `limit` waits to be written. */
bool link_has_room(struct link *link, size_t limit);

/* Appends to the outbox, which a lost connection empties. False if there is no connection, or no room. */
bool link_publish(struct link *link, const struct publication *publication);

/* Has the outbox written. It may make system calls, so hold no lock. */
void link_flush(struct link *link);

/* Whether more waited to be sent than the network would take at the last call, and the server's machine has
 * taken some of it since. */
bool link_is_sending_backlog(struct link *link);

/* Ends an attempt to connect that is past its deadline. Call it regularly, between link_start and link_stop.
 */
void link_check_deadline(struct link *link);

/* Gives up on the present connection. */
void link_cut(struct link *link);
