/* The rows of jobs in the database (daemon/disk/schema.c). Everything here is for the disk thread, with no
 * lock held. The functions that write also keep the queue's counts (summary.h). */
#pragma once

#include "daemon/queue/queue.h"

/* Where a job's row is. The last three are in the table of ended jobs. */
enum job_place { PLACE_READY, PLACE_DELAYED, PLACE_FAILED, PLACE_DONE, PLACE_CANCELLED };

struct stored_job {
    struct queue *queue;
    uint64_t id;
    uint64_t size; /* of its message or its result, and of its name if it was captured */
    enum job_place place;
};

/* Writing. job_adder.h adds new jobs. */

/* The value as plain msgpack, which may be in `scratch`. */
struct sql_value job_record_flatten(struct database *database, struct value value, struct buffer *scratch);

/* What a message's checksum starts from. A result's starts from the id alone. */
static inline uint64_t job_record_seed(uint64_t id, struct column_bytes name) {
    return name.bytes ? id ^ (database_checksum(id, name.bytes, name.size) << 1 | 1) << 32 : id;
}

/* The checksum of a value from job_record_flatten. */
struct sql_value job_record_checksum(uint64_t seed, struct sql_value value);

/* The Unix time at which so many milliseconds will have passed. */
struct sql_value job_record_time_after(uint64_t milliseconds);

/* These three end an attempt at a ready job. `attempts` is how many the job has then had. */
void job_record_complete(struct database *database, const struct stored_job *job, uint32_t attempts,
                         struct value result);
void job_record_delay(struct database *database, const struct stored_job *job, uint32_t attempts,
                      const char *error, uint64_t delay_ms);
void job_record_fail(struct database *database, const struct stored_job *job, uint32_t attempts,
                     const char *error);

/* Cancels a ready or a delayed job. */
void job_record_cancel(struct database *database, const struct stored_job *job, bool was_running);

/* Makes a delayed job ready, or a failed one, which then has had no attempt. */
void job_record_make_ready(struct database *database, const struct stored_job *job);

/* Deletes a job that came from a post, and so has no key. */
void job_record_forget(struct database *database, const struct stored_job *job);

/* Deletes a job, wherever it is, and its key. */
void job_record_remove(struct database *database, const struct stored_job *job);

/* Reading */

/* The SQL for the `size` of a struct stored_job. */
#define SIZE_WITH_NAME(column) "ifnull(length(" column "), 0) + ifnull(length(CAST(name AS BLOB)), 0)"

/* A query for the jobs of all three tables whose slots pass a condition. job_record_read takes a row. With
 * "ORDER BY slot" after it, SQLite merges the tables as it goes. As a subquery it would first sort all rows.
 */
#define JOBS_WHERE(condition)                                                               \
    "SELECT slot, 'ready', created, sender, attempts, error, 0, length(message), name "     \
    "FROM ready_jobs WHERE " condition " UNION ALL "                                        \
    "SELECT slot, 'delayed', created, sender, attempts, error, due, length(message), name " \
    "FROM delayed_jobs WHERE " condition " UNION ALL "                                      \
    "SELECT slot, state, created, sender, attempts, error, 0, length(value), name "         \
    "FROM ended_jobs WHERE " condition

/* Its texts point into the row. */
struct job_record {
    struct stored_job stored;
    const char *state;       /* as users see it */
    uint64_t attempts;       /* those that have begun */
    uint64_t age_ms, due_ms; /* `due_ms` is the time left, if the job is delayed */
    uint32_t uid;            /* NO_CREDENTIAL if it came from a node */
    bool is_captured;
    struct column_bytes node, error, name; /* `name` is the one that a captured job was published to */
};

void job_record_read(struct database *database, sqlite3_stmt *row, struct queue *queue,
                     struct job_record *out);

/* The queue that has a job with this id, or NULL. */
struct queue *job_record_find_queue(struct database *database, struct queue_table *table, uint64_t id);

/* Returns false if the queue has no such job. The texts of `out` are not set. */
bool job_record_find(struct database *database, struct queue *queue, uint64_t id, struct job_record *out);

/* Appends the map that the method `job` gives. Returns ISO_E_NOT_FOUND if the queue has no such job. */
int job_record_describe(struct database *database, struct queue *queue, uint64_t id, struct buffer *out,
                        struct fault *fault);

/* Sets and returns the error for an id that no job has. */
int job_not_found(uint64_t id, struct fault *fault);

uint32_t job_record_read_uid(sqlite3_stmt *row, int column);

/* Reads a checksum, and a value from the next column. Returns false if the value is damaged. */
bool job_record_read_value(struct database *database, sqlite3_stmt *row, int checksum_column, uint64_t seed,
                           struct value *out);
