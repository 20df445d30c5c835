/* The dialer chooses the next NATS server and connects to it. That blocks, so only the link's thread does it.
 * libnats gets a password or token separately from the URL, so that no secret appears in its errors.
 *
 * Before 3.11, libnats does the TLS handshake on a blocking socket with no deadline, and does not expose the
 * socket until afterwards. Only a signal ends that wait, so another thread sends one if it is overdue. */
#pragma once

#include "daemon/base/lock.h"
#include "daemon/service/config/config.h"

#include <nats/nats.h>
#include <pthread.h>

enum { MOST_DISCOVERED = 32 };

struct dialer {
    const struct config_cluster *config;
    size_t next; /* an index into the configured servers, followed by the discovered ones */

    /* The servers that a configured server has advertised. They use its credentials and TLS settings. */
    const struct config_server *discovered_from;
    char discovered[MOST_DISCOVERED][SERVER_ADDRESS_LIMIT + 1];
    size_t discovered_count;

    const struct config_server *server; /* the settings of the latest attempt */
    char address[SERVER_ADDRESS_LIMIT + 1];
    _Atomic uint64_t deadline; /* of the attempt in progress, or NEVER */
};

/* This also installs the handler for the signal that dialer_interrupt sends. */
void dialer_init(struct dialer *dialer, const struct config_cluster *config);

static inline size_t dialer_server_count(const struct dialer *dialer) {
    return dialer->config->server_count + dialer->discovered_count;
}

/* Tries one server. `configure` is called after the dialer has set its own options. */
int dialer_connect_next(struct dialer *dialer, natsStatus (*configure)(natsOptions *options, void *context),
                        void *context, natsConnection **out, struct fault *fault);

/* Remembers the other servers that the connection's server has advertised. */
void dialer_add_discovered(struct dialer *dialer, natsConnection *connection);

/* Any thread may call this. */
static inline bool dialer_is_overdue(struct dialer *dialer) {
    return clock_now() >= relaxed_load(&dialer->deadline);
}

/* From any thread: if `thread` waits in dialer_connect_next, makes that wait fail. At other times the thread
 * must block all signals. A signal between two system calls has no effect, so repeat this call. */
void dialer_interrupt(pthread_t thread);
