/* Which NATS server to try next, and connecting to it. It blocks, so it is for the link's thread alone.
 * libnats is given a password or token apart from the URL, so none can turn up in its errors. */
#pragma once

#include "daemon/service/config.h"

#include <nats/nats.h>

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
};

static inline size_t dial_choices(const struct dial *dial) {
    return dial->config->server_count + dial->discovered_count;
}

/* Tries one server. `drive` is called on the options last. */
int dial_next(struct dial *dial, natsStatus (*drive)(natsOptions *options, void *context), void *context,
              natsConnection **out, struct fault *fault);

void dial_learn(struct dial *dial, natsConnection *connection);
