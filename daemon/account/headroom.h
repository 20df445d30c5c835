/* The headroom above the limit `memory`, and above each user's `user_memory`.
 *
 * At the limit, the largest holder is refused. The others may go up to a quarter past it. That headroom
 * is shared out by level, so that whatever can be repeated at will, such as starting a script or adding to a
 * backlog, runs out before anything has to be ended, and the smallest holders run out last. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* How far past the limit the total may be, in 32nds of the limit. */
enum headroom_level {
    HEADROOM_FOR_LARGEST = 1, /* for small messages to the largest holder, so that it can still be called */
    HEADROOM_FOR_NEW = 2,     /* for new holders, and for backlogs */
    HEADROOM_WITHOUT_EVICTION = 4, /* past this, the largest holder is ended */
    HEADROOM_FOR_ANY = 6,          /* for any holder but the largest, while the ended one frees its memory */
    HEADROOM_FOR_SMALLEST = 8,     /* the whole headroom */
};

static inline bool headroom_covers(enum headroom_level level, uint64_t total, uint64_t limit) {
    return total <= limit || total - limit <= limit / 32 * (uint64_t)level;
}
