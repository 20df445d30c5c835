/* The link is the daemon's connection to NATS, together with the one thread that may block on it.
 *
 * libnats runs in its event-loop mode, so it starts no reader, flusher or delivery thread: each would cost a
 * wake-up on every call. The link's thread connects, reads, and runs the inline tasks that its input makes
 * ready. Other threads append to an outbox, and write it to the socket only if that cannot block. */
#pragma once

#include "daemon/cluster/nats/permission.h"
#include "daemon/cluster/nats/publication.h"
#include "daemon/sched/scheduler.h"
#include "daemon/service/config/config.h"

enum { SMALLEST_PAYLOAD = 512 }; /* the lowest max_payload that the daemon can work with */

/* They are read in this order, so that a daemon's last packet comes before the hello that says it leaves. */
enum nats_subscription { SUBSCRIPTION_PACKETS, SUBSCRIPTION_HELLOS, SUBSCRIPTION_PLAIN, SUBSCRIPTION_COUNT };

struct nats_message {
    enum nats_subscription kind;
    const char *subject, *reply; /* `reply` may be NULL */
    const void *data;
    size_t size;
};

/* These callbacks run on the link's thread, with no lock held. */
struct link_listener {
    void (*connected)(struct link_listener *listener, const char *address);
    void (*disconnected)(struct link_listener *listener, const char *why); /* also after a failed attempt */
    void (*received)(struct link_listener *listener, const struct nats_message *messages, size_t count);
    void (*drained)(struct link_listener *listener); /* the outbox was found full, and is now empty */

    /* Called before a connection's first message, and whenever the limit changes. Until then, publish at most
     * SMALLEST_PAYLOAD bytes: a NATS account's limit can be lower than the server's first figure. */
    void (*max_payload_set)(struct link_listener *listener, size_t max_payload);

    /* link_publish took the message, but it was never sent. The fault is ISO_E_TOO_LARGE if max_payload has
     * shrunk meanwhile, and ISO_E_UNREACHABLE if the connection was lost. */
    void (*publish_failed)(struct link_listener *listener, const struct publication *publication,
                           const struct fault *fault);

    /* The server has refused one message or one subscription, for lack of a permission. */
    void (*denied)(struct link_listener *listener, const struct violation *violation);
};

/* `config` must outlive the link. Returns NULL on failure, with errno set. */
struct nats_link *link_new(const struct config_cluster *config,
                           const struct nats_subject subjects[static SUBSCRIPTION_COUNT],
                           struct scheduler *scheduler, struct link_listener *listener);
bool link_start(struct nats_link *link); /* starts the thread, unless it is running already */

/* Writes what it can of the outbox, and joins the thread. Returns false if the deadline comes first. */
bool link_stop(struct nats_link *link, uint64_t deadline);
void link_free(struct nats_link *link);

/* Any thread may call the rest. They never block. */

/* Whether fewer than `limit` bytes wait in the outbox. */
bool link_has_room(struct nats_link *link, size_t limit);

/* Copies the message to the outbox. Returns false if there is no connection, or no room. */
bool link_publish(struct nats_link *link, const struct publication *publication);

/* Writes the outbox, or wakes the link's thread to do so. It makes system calls, so hold no lock. */
void link_flush(struct nats_link *link);

/* Whether the socket had unsent bytes at the previous call, and the server has acknowledged more since. */
bool link_is_sending_backlog(struct nats_link *link);

/* Interrupts an attempt to connect that is overdue. Call it regularly between link_start and link_stop. */
void link_check_deadline(struct nats_link *link);

/* Shuts the current connection down, so that the link's thread makes a new one. */
void link_abort_connection(struct nats_link *link);
