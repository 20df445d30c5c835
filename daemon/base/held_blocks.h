/* Freed blocks that are held back from malloc for a while, sorted by address.
 *
 * glibc returns memory to the system with an arena's lock held, at about 100 ms for each GiB, and one call of
 * free or malloc_trim can return all that has ever been freed. So while much memory is being freed, the
 * blocks wait here. daemon/account/trim.c then passes them on in small steps. They go in the order of their
 * addresses, so that each step frees whole pages, however the owners of the blocks were interleaved. */
#pragma once

#include "daemon/base/atomic.h"

#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>

struct free_block {
    struct free_block *next;
};

extern _Atomic uint64_t held_blocks_allowance; /* 0 while no block is held back */

/* Lets blocks be held back until `bytes` of them have been, counted from the last call with 0. */
void held_blocks_allow(uint64_t bytes);

/* Frees or holds a list of blocks from malloc, which take about `bytes` together. */
void free_or_hold_list(struct free_block *first, size_t bytes);

/* Use this in place of free for blocks that can add up to gigabytes. `memory` must not be NULL, and `size`
 * need not be exact. It is out of line, so that it costs its callers no more than free does. */
__attribute__((noinline)) void free_or_hold(void *memory, size_t size);

/* The place of the one thread that passes the held blocks on. A zeroed cursor is at the start. */
struct held_cursor {
    size_t next_region;
    struct free_block *blocks; /* what is left of the region before that */
};

/* Frees the next held block, and returns its size. Returns 0, and rewinds the cursor, after the last. */
size_t held_blocks_free_next(struct held_cursor *cursor);
