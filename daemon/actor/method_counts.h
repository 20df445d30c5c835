/* Counts for each pair of a name and a method, for the metrics. A pair exists only once a message has passed
 * an interface, so a sender cannot make one up. It then lasts as long as the daemon, so that its counts never
 * go back when a service restarts. Any thread may use these. */
#pragma once

#include "daemon/account/counters.h"
#include "daemon/actor/identifier.h"
#include "daemon/base/table.h"

enum { METHOD_COUNTS_LIMIT = 2000 };

struct method_counts {
    struct table_entry entry;
    struct method_counts *next;     /* the pair that was added before this one */
    struct identifier name, method; /* each ends in a NUL; `name` is empty for messages to a port's id */
    _Atomic uint64_t posts, call_time, calls[OUTCOME_COUNT]; /* calls[-code] counts each outcome */
};

struct method_counts_table {
    struct lock lock;
    uint64_t key[2]; /* for siphash */
    struct table pairs;
    struct method_counts *newest;
    struct method_counts others; /* for all the pairs that did not fit */
};

void method_counts_init(struct method_counts_table *table);
void method_counts_deinit(struct method_counts_table *table);

/* The start of a list through `next` that never changes. It ends with `others`. */
const struct method_counts *method_counts_newest(struct method_counts_table *table);

/* The slow path of method_counts_for. */
struct method_counts *method_counts_find(struct method_counts_table *table, struct identifier name,
                                         struct identifier method, _Atomic(struct method_counts *) *last);

/* A method is nearly always sent to one name, so it remembers its last pair in `*last`. acquire: another
 * thread may have made that pair. The name is at most UINT8_MAX bytes. */
static inline struct method_counts *method_counts_for(struct method_counts_table *table,
                                                      struct identifier name, struct identifier method,
                                                      _Atomic(struct method_counts *) *last) {
    struct method_counts *counts = atomic_load_explicit(last, memory_order_acquire);
    return counts && identifiers_equal(counts->name, name) ? counts
                                                           : method_counts_find(table, name, method, last);
}

/* Counts a call that has ended with `error` or 0. `began` is from clock_coarse. */
void method_counts_record_call(struct method_counts *counts, uint64_t began, int error);
