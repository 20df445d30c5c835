/* Adds new jobs to a queue's tables, in a `write` function. Consecutive jobs of one sender are inserted by
 * one statement, which takes SQLite about 40% less time. */
#pragma once

#include "daemon/queue/queue.h"

enum { ROWS_PER_INSERT = 16, SHARED_PARAMETERS = 4, PARAMETERS_PER_ROW = 3 };

struct new_job {
    struct value value;       /* it must stay valid until job_adder_flush, as must `sender` and `name` */
    struct sql_value sender;  /* a uid, or the name of a node */
    struct column_bytes name; /* only of a captured job, which has no delay */
    const char *key;          /* or NULL */
    size_t key_size;
    uint64_t delay_ms;
    bool is_kept;
};

struct job_adder {
    struct queue *queue;
    struct database *database;
    uint64_t now;
    size_t row_count; /* the rows in `parameters`, which are not inserted yet */
    struct sql_value parameters[SHARED_PARAMETERS + PARAMETERS_PER_ROW * ROWS_PER_INSERT];
};

static inline struct job_adder job_adder_for(struct queue *queue, struct database *database) {
    return (struct job_adder){.queue = queue, .database = database, .now = unix_milliseconds()};
}

/* Returns the new job's id. */
uint64_t job_adder_add(struct job_adder *adder, const struct new_job *job);

/* The id of the job that has this sender and this key, or 0. */
uint64_t job_adder_find_key(struct job_adder *adder, const struct new_job *job);

/* Inserts the rows that are left. Call this before anything else uses the queue's tables. */
void job_adder_flush(struct job_adder *adder);
