/* The order in which the daemon's stop goes through the isolates that have stop hooks, and the programs that
 * it has started: the newest first, except that an entry comes before the entries in its `after`, and before
 * their descendants. Each *stage* is one isolate, or all the instances of one entry. Call these without the
 * registry. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct supervisor;
struct supervisor_entry;

/* One isolate, or the entry of a program. The places are sorted by the first three fields, highest first. */
struct stop_place {
    uint64_t position;    /* `first_start`, or less if an older entry has to stop before this isolate */
    size_t start_rank;    /* of its entry, or 0 */
    uint64_t first_start; /* the instances of an entry have the same */
    uint64_t id;          /* of the isolate, or 0 */
    struct supervisor_entry *program; /* or NULL; it stays valid, since no reload comes during the stop */
};

struct stop_order {
    struct stop_place *places;
    size_t place_count;
    size_t stage_begin, stage_end; /* the places of the latest stage */
    size_t stage_count, stages_left;
};

/* Orders the running programs, and the isolates that have a stop hook, and are neither paused nor stopping.
 * If out of memory, it logs that, and the order is empty. */
void stop_order_init(struct stop_order *order, struct supervisor *supervisor);
void stop_order_deinit(struct stop_order *order);

/* Tells the isolates or programs of the next stage to stop. Returns false if no stage is left. */
bool stop_order_stop_next(struct stop_order *order, struct supervisor *supervisor);

/* Unlike the rest, this needs the registry. Whether the place is that of a program which has not ended. */
bool stop_place_has_live_program(const struct stop_place *place);
