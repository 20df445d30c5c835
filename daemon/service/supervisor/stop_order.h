/* The order in which the daemon's stop goes through the isolates that have stop hooks: the newest first,
 * except that an entry comes before the entries in its `after`, and before their descendants. Each *stage* is
 * one isolate, or all the instances of one entry. Call these without the registry. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct supervisor;

/* One isolate. The places are sorted by the first three fields, highest first. */
struct stop_place {
    uint64_t position;    /* `first_start`, or less if an older entry has to stop before this isolate */
    size_t start_rank;    /* of its entry, or 0 */
    uint64_t first_start; /* the instances of an entry have the same */
    uint64_t id;
};

struct stop_order {
    struct stop_place *places;
    size_t place_count;
    size_t stage_begin, stage_end; /* the places of the latest stage */
    size_t stage_count, stages_left;
};

/* Orders the isolates that have a stop hook, and are neither paused nor stopping. If out of memory, it logs
 * that, and the order is empty. */
void stop_order_init(struct stop_order *order, struct supervisor *supervisor);
void stop_order_deinit(struct stop_order *order);

/* Tells the isolates of the next stage to stop. Returns false if no stage is left. */
bool stop_order_stop_next(struct stop_order *order, struct supervisor *supervisor);
