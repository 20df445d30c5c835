/* A failure rolls the whole batch back. So each INSERT has OR FAIL, which spares SQLite the copies with which
 * it could undo that one statement. */
#include "daemon/queue/job_record.h"
#include "daemon/queue/summary.h"

#include <sys/param.h>

static struct sql_value slot_of(const struct stored_job *job) {
    return queue_slot(job->queue, job->id);
}

struct sql_value job_record_flatten(struct database *database, struct value value, struct buffer *scratch) {
    if (!value.referenced_size)
        return sql_blob(value.data, value.size);
    value_flatten(scratch, value);
    if (scratch->failed)
        database_fail(database, &(struct fault){ISO_E_LIMIT, "out of memory"});
    return sql_blob(scratch->data, scratch->size);
}

struct sql_value job_record_checksum(uint64_t seed, struct sql_value value) {
    return sql_integer(value.bytes ? database_checksum(seed, value.bytes, (size_t)value.number) : 0);
}

/* The clock is rounded down, so this adds a millisecond, and the time never comes early. */
struct sql_value job_record_time_after(uint64_t milliseconds) {
    return sql_integer(unix_milliseconds() + 1 + milliseconds);
}

static struct sql_value expiry_of(const struct stored_job *job) {
    return job_record_time_after(summary_begin_changes(job->queue)->settings.keep_ms);
}

static void count_in(const struct stored_job *job, enum job_place place) {
    struct queue_summary *summary = &summary_begin_changes(job->queue)->summary;
    *(place == PLACE_FAILED ? &summary->failed : &summary->pending) += 1;
    summary->bytes += job->size + JOB_OVERHEAD;
}

/* A damaged row may have another size than it was counted with. */
static void subtract(uint64_t *count, uint64_t amount) {
    *count -= MIN(*count, amount);
}

/* These two give a job's parts of `kept_bytes`: its row once it is done or cancelled, and its key. */

static uint64_t read_kept_size(struct database *database, const struct stored_job *job) {
    scoped_rows row =
        database_query(database,
                       "SELECT ifnull(length(value), 0) + ifnull(length(CAST(error AS BLOB)), 0) "
                       "FROM ended_jobs WHERE slot = ? AND state != 'failed'",
                       slot_of(job));
    return database_next_row(database, row) ? column_number(row, 0) + JOB_OVERHEAD : 0;
}

static uint64_t read_key_size(struct database *database, const struct stored_job *job) {
    scoped_rows row = database_query(
        database, "SELECT length(CAST(key AS BLOB)) FROM job_keys WHERE slot = ?", slot_of(job));
    return database_next_row(database, row) ? column_number(row, 0) + JOB_OVERHEAD : 0;
}

/* Deletes the row that the job has now. It may have been copied to another table. */
static void delete_row(struct database *database, const struct stored_job *job) {
    struct queue_summary *summary = &summary_begin_changes(job->queue)->summary;
    if (job->place == PLACE_READY)
        database_run(database, "DELETE FROM ready_jobs WHERE slot = ?", slot_of(job));
    else if (job->place == PLACE_DELAYED)
        database_run(database, "DELETE FROM delayed_jobs WHERE slot = ?", slot_of(job));
    else
        database_run(database, "DELETE FROM ended_jobs WHERE slot = ?", slot_of(job));
    if (job->place == PLACE_DONE || job->place == PLACE_CANCELLED)
        return;
    subtract(job->place == PLACE_FAILED ? &summary->failed : &summary->pending, 1);
    subtract(&summary->bytes, job->size + JOB_OVERHEAD);
}

/* Deletes the row of a job that is neither waiting nor running from now on. */
static void end_row(struct database *database, const struct stored_job *job) {
    delete_row(database, job);
    if (job->queue->changes.summary.head == job->id)
        job->queue->changes.summary.head = 0;
}

void job_record_complete(struct database *database, const struct stored_job *job, uint32_t attempts,
                         struct value result) {
    scoped_buffer scratch = {0};
    struct sql_value value = job_record_flatten(database, result, &scratch);
    database_run(database,
                 "INSERT OR FAIL INTO ended_jobs SELECT slot, created, sender, is_kept, ?, NULL, 'done', ?, "
                 "?, ?, name "
                 "FROM ready_jobs WHERE slot = ?",
                 sql_integer(attempts), expiry_of(job), job_record_checksum(job->id, value), value,
                 slot_of(job));
    end_row(database, job);
    job->queue->changes.summary.kept_bytes += value.number + JOB_OVERHEAD;
}

void job_record_delay(struct database *database, const struct stored_job *job, uint32_t attempts,
                      const char *error, uint64_t delay_ms) {
    database_run(
        database,
        "INSERT OR FAIL INTO delayed_jobs SELECT slot, created, sender, is_kept, ?, ?, ?, checksum, message, "
        "name FROM ready_jobs WHERE slot = ?",
        sql_integer(attempts), sql_text(error, strlen(error)), job_record_time_after(delay_ms), slot_of(job));
    delete_row(database, job);
    count_in(job, PLACE_DELAYED);
    if (job->queue->changes.settings.is_ordered)
        job->queue->changes.summary.head = job->id;
}

void job_record_fail(struct database *database, const struct stored_job *job, uint32_t attempts,
                     const char *error) {
    database_run(database,
                 "INSERT OR FAIL INTO ended_jobs SELECT slot, created, sender, is_kept, ?, ?, 'failed', "
                 "NULL, checksum, message, name FROM ready_jobs WHERE slot = ?",
                 sql_integer(attempts), sql_text(error, strlen(error)), slot_of(job));
    end_row(database, job);
    count_in(job, PLACE_FAILED);
}

void job_record_cancel(struct database *database, const struct stored_job *job, bool was_running) {
    database_run(database,
                 "INSERT OR FAIL INTO ended_jobs SELECT slot, created, sender, 1, attempts + ?, error, "
                 "'cancelled', ?, NULL, NULL, name FROM (" JOBS_WHERE("slot = ?3") ")",
                 sql_integer(was_running), expiry_of(job), slot_of(job));
    end_row(database, job);
    job->queue->changes.summary.kept_bytes += read_kept_size(database, job);
}

void job_record_make_ready(struct database *database, const struct stored_job *job) {
    if (job->place == PLACE_DELAYED)
        database_run(database,
                     "INSERT OR FAIL INTO ready_jobs SELECT slot, created, sender, is_kept, attempts, error, "
                     "checksum, message, name FROM delayed_jobs WHERE slot = ?",
                     slot_of(job));
    else
        database_run(
            database,
            "INSERT OR FAIL INTO ready_jobs SELECT slot, created, sender, is_kept, 0, NULL, checksum, value, "
            "name FROM ended_jobs WHERE slot = ?",
            slot_of(job));
    delete_row(database, job);
    count_in(job, PLACE_READY);
    job->queue->changes.adds_old_jobs = true;
}

void job_record_forget(struct database *database, const struct stored_job *job) {
    end_row(database, job);
}

void job_record_remove(struct database *database, const struct stored_job *job) {
    uint64_t key_size = read_key_size(database, job);
    subtract(&summary_begin_changes(job->queue)->summary.kept_bytes,
             key_size + read_kept_size(database, job));
    end_row(database, job);
    if (key_size)
        database_run(database, "DELETE FROM job_keys WHERE slot = ?", slot_of(job));
}
