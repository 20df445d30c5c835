/* One broker's topics. Each client_*.c defines `topic_client`, and linked with topics.c makes one benchmark
 * program. A process has one connection. Any failure ends the process. */
#pragma once

#include "tests/bench/processes/peer.h"

enum { PATTERN_SHAPES = 4 };

struct publication {
    const char *name;
    struct bytes payload;
    bool is_retained;
};

/* Returns false if the publication was the last that is wanted. */
typedef bool publication_handler(const struct publication *publication);

struct topic_client {
    char separator;         /* of the three levels of a name */
    const char *whole_site; /* the pattern for every name whose first level is "site" */
    /* The text before and after the number N in the patterns for these names: "site.N" and any third level;
     * any that ends in "sensorN"; "site", any level and "xN"; any with "partN", which is a third level. */
    const char *shapes[PATTERN_SHAPES][2];

    /* `handler` gets all that the connection's subscriptions receive, perhaps on another thread. */
    void (*open)(const char *address, publication_handler *handler, long subscription_count);
    /* These two may return before the broker has the request. A publication may be held back until one
     * without `has_more`. */
    void (*subscribe)(const char *pattern);
    void (*publish)(struct publication publication, bool has_more);
    /* Returns when the broker has handled every earlier request. */
    void (*sync)(void);
    /* Returns when the handler has returned false. */
    void (*receive)(void);
};

extern const struct topic_client topic_client;
