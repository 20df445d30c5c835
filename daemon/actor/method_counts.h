/* Counts for each pair of a name and a method, for the metrics. A pair exists only once a message has passed
 * an interface, so a sender cannot make one up. It then lasts as long as the daemon, so that its counts never
 * go back when a service restarts. Any thread may use these. */
#pragma once

#include "daemon/account/counters.h"
#include "daemon/actor/interface.h"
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
    struct table pairs;
    struct method_counts *newest;
    struct method_counts others; /* for all the pairs that did not fit */
};

struct broker;

void method_counts_init(struct method_counts_table *table);
void method_counts_deinit(struct method_counts_table *table);

/* The start of a list through `next` that never changes. It ends with `others`. */
const struct method_counts *method_counts_newest(struct method_counts_table *table);

/* The slow path of method_counts_for. */
struct method_counts *method_counts_find(struct broker *broker, struct identifier name,
                                         struct interface_method *method);

/* A method is nearly always sent to one name, so it remembers its last pair. acquire: another thread may have
 * made that pair. */
static inline struct method_counts *method_counts_for(struct broker *broker, struct identifier name,
                                                      struct interface_method *method) {
    struct method_counts *last = atomic_load_explicit(&method->last_counts, memory_order_acquire);
    return last && identifiers_equal(last->name, name) ? last : method_counts_find(broker, name, method);
}

/* Counts a call that has ended with `error` or 0. `began` is from clock_coarse. */
void method_counts_record_call(struct method_counts *counts, uint64_t began, int error);
