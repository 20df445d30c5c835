/* The reserve above the limit `memory`, and above each user's `user_memory`.
 *
 * At the limit, the largest holder is refused. The others go on, in a reserve of a quarter of the limit. It
 * is shared out by level, so that whatever can be repeated at will, such as starting a script or adding to a
 * backlog, runs out before anything has to be ended, and the smallest holders run out last. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* How far past the limit the total may be, in 32nds of the limit. */
enum reserve_level {
    RESERVE_FOR_LARGEST = 1,  /* for small messages to the largest holder, so that it can still be called */
    RESERVE_FOR_NEW = 2,      /* for new holders, and for backlogs */
    RESERVE_WITHOUT_END = 4,  /* past this, the largest holder is ended */
    RESERVE_FOR_ANY = 6,      /* for any holder but the largest, while the ended one frees its memory */
    RESERVE_FOR_SMALLEST = 8, /* the whole reserve */
};

static inline bool reserve_covers(enum reserve_level level, uint64_t total, uint64_t limit) {
    return total <= limit || total - limit <= limit / 32 * (uint64_t)level;
}
