/* The daemon's limits: sizes in bytes, times in milliseconds. */
#pragma once

#include "proto/fault.h"

#include <stdint.h>

/* X(key, unit, default, least, most). The default for `memory` follows the machine and the cgroup. */
#define LIMITS(X)                                          \
    X(message_size, size, 8 << 20, 64, 1 << 30)            \
    X(mailbox_size, size, 16 << 20, 256, UINT64_MAX)       \
    X(isolate_memory, size, 64 << 20, 1024, UINT64_MAX)    \
    X(store_size, size, 64 << 20, 256, UINT64_MAX)         \
    X(ports, count, 100000, 1, INT32_MAX)                  \
    X(requests, count, 100000, 1, INT32_MAX)               \
    X(events, count, 10000, 1, INT32_MAX)                  \
    X(event_time, duration, 0, 0, UINT64_MAX) /* 0: off */ \
    X(send_timeout, duration, 5000, 0, INT32_MAX)          \
    X(call_timeout, duration, 5000, 1, INT32_MAX)          \
    X(stop_timeout, duration, 5000, 100, INT32_MAX)        \
    X(isolates, count, 200000, 0, INT32_MAX)               \
    X(clients, count, 16384, 1, INT32_MAX)                 \
    X(user_descriptors, count, 1024, 0, INT32_MAX)         \
    X(user_memory, size, 256 << 20, 64 << 10, UINT64_MAX)  \
    X(memory, size, 0, 64 << 10, UINT64_MAX)

enum {
#define LIMIT_INDEX(key, ...) LIMIT_INDEX_##key,
    LIMITS(LIMIT_INDEX)
#undef LIMIT_INDEX
        LIMIT_COUNT
};

/* A reload changes the limits one at a time, while other threads read them. */
struct limits {
    union {
        struct {
#define LIMIT_FIELD(key, ...) _Atomic uint64_t key;
            LIMITS(LIMIT_FIELD)
#undef LIMIT_FIELD
        };
        _Atomic uint64_t all[LIMIT_COUNT];
    };
};

/* How to parse a numeric setting, and the range that it must be in. */
struct quantity {
    int (*parse)(const char *text, uint64_t *value, struct fault *fault);
    uint64_t least, most;
};

/* These are indexed by LIMIT_INDEX_<key>. The keys end with NULL. */
extern const char *const limit_keys[LIMIT_COUNT + 1];
extern const struct quantity limit_quantities[LIMIT_COUNT];

enum { MOST_WORKERS = 1024 };
extern const struct quantity worker_count_quantity;

/* This clamps a size to LARGEST_SIZE, so every limit on bytes fits in a size_t. */
int quantity_parse(const struct quantity *quantity, const char *text, uint64_t *value, struct fault *fault);

void limits_init(struct limits *limits);

/* Applies "key=value", such as "mailbox_size=1MiB". Returns the limit's index, or an error. */
int limits_set(struct limits *limits, const char *setting, struct fault *fault);
