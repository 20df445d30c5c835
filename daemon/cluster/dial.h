/* Which NATS server to try next, and connecting to it. It blocks, so it is for the link's thread alone.
 * libnats is given a password or token apart from the URL, so none can turn up in its errors.
 *
 * Before 3.11, libnats does the TLS handshake on a blocking socket with no deadline, and does not give out
 * the socket until afterwards. Only a signal ends that wait, so another thread sends one when a try is
 * overdue. */
#pragma once

#include "daemon/base/lock.h"
#include "daemon/service/config/config.h"

#include <nats/nats.h>
#include <pthread.h>

enum { MOST_DISCOVERED = 32, DIAL_READ_SIZE = 256 << 10 };

struct dial {
    const struct config_cluster *config;
    size_t next; /* counts through the configured servers, and then the discovered ones */

    /* What a configured server has told of the rest of its cluster. They get its secrets. */
    const struct config_server *informant;
    char discovered[MOST_DISCOVERED][SERVER_ADDRESS_LIMIT + 1];
    size_t discovered_count;

    const struct config_server *server; /* of the latest try */
    char address[SERVER_ADDRESS_LIMIT + 1];
    _Atomic uint64_t deadline; /* of the try that is under way, or NEVER */
};

/* Also installs the actor for the signal of dial_interrupt. */
void dial_init(struct dial *dial, const struct config_cluster *config);

static inline size_t dial_choices(const struct dial *dial) {
    return dial->config->server_count + dial->discovered_count;
}

/* Tries one server. `configure` is called on the options last. */
int dial_next(struct dial *dial, natsStatus (*configure)(natsOptions *options, void *context), void *context,
              natsConnection **out, struct fault *fault);

/* Any thread. */
static inline bool dial_is_overdue(struct dial *dial) {
    return clock_now() >= relaxed_load(&dial->deadline);
}

/* Any thread: makes the wait that `thread` is in fail, if that is inside dial_next. The thread must block
 * every signal otherwise. A signal that comes between two waits does nothing, so repeat the call. */
void dial_interrupt(pthread_t thread);

/* Remembers the servers that the connection's server has told of. */
void dial_learn(struct dial *dial, natsConnection *connection);
