/* One way for two processes to exchange messages. Each peer_*.c defines `peer`, and linked with exchange.c
 * makes one benchmark program. Any failure ends the process. */
#pragma once

#include <err.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdlib.h>

#define REQUIRE(condition) ((condition) ? (void)0 : errx(1, "%s:%d: not %s", __FILE__, __LINE__, #condition))

struct bytes {
    const void *data;
    size_t size;
};

struct link {
    const char *address;       /* of the broker, or for a direct link of the server */
    const char *mine, *theirs; /* the names of the two ends */
    bool server;               /* this end opens first */
    bool batched;              /* tune for throughput, not for latency */
};

struct peer {
    /* Returns once messages to `link->mine` will arrive. `link` outlives all other calls. */
    void (*open)(const struct link *link);
    void (*send)(struct bytes message);
    /* Optional: sends what `send` held back. */
    void (*flush)(void);
    /* The result is valid until the next `receive` or `call`. */
    struct bytes (*receive)(void);
    /* Optional, as a pair: without them a round trip is two one-way messages. */
    struct bytes (*call)(struct bytes message);
    void (*reply)(struct bytes message);
};

extern const struct peer peer;
