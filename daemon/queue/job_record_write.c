#include "daemon/queue/job_record.h"
#include "daemon/queue/summary.h"

static struct sql_value slot_of(const struct stored_job *job) {
    return queue_slot(job->queue, job->id);
}

/* The value as plain msgpack, which may be in `scratch`. */
static struct sql_value flatten(struct database *database, struct value value, struct buffer *scratch) {
    if (!value.referenced_size)
        return sql_blob(value.data, value.size);
    value_flatten(scratch, value);
    if (scratch->failed)
        database_fail(database, &(struct fault){ISO_E_LIMIT, "out of memory"});
    return sql_blob(scratch->data, scratch->size);
}

static struct sql_value checksum_of(uint64_t id, struct sql_value blob) {
    return sql_integer(blob.bytes ? database_checksum(id, blob.bytes, (size_t)blob.number) : 0);
}

/* The clock is rounded down, so this adds a millisecond, and the time never comes early. */
static struct sql_value time_after(uint64_t milliseconds) {
    return sql_integer(unix_milliseconds() + 1 + milliseconds);
}

static struct sql_value expiry_of(const struct stored_job *job) {
    return time_after(summary_begin_changes(job->queue)->settings.keep_ms);
}

static void count_in(const struct stored_job *job, enum job_place place) {
    struct queue_summary *summary = &summary_begin_changes(job->queue)->summary;
    *(place == PLACE_FAILED ? &summary->failed : &summary->pending) += 1;
    summary->bytes += job->size + JOB_OVERHEAD;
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
    *(job->place == PLACE_FAILED ? &summary->failed : &summary->pending) -= 1;
    summary->bytes -= job->size + JOB_OVERHEAD;
}

/* Deletes the row of a job that is neither waiting nor running from now on. */
static void end_row(struct database *database, const struct stored_job *job) {
    delete_row(database, job);
    if (job->queue->changes.summary.head == job->id)
        job->queue->changes.summary.head = 0;
}

uint64_t job_record_add(struct database *database, struct queue *queue, const struct new_job *job) {
    struct queue_changes *changes = summary_begin_changes(queue);
    if (queue->table->last_job_id == LAST_JOB_ID) {
        database_fail(database, &(struct fault){ISO_E_LIMIT, "every job id has been used"});
        return 0;
    }
    scoped_buffer scratch = {0};
    struct sql_value message = flatten(database, job->value, &scratch);
    changes->totals.enqueued++;
    struct stored_job stored = {queue, ++queue->table->last_job_id, message.number, PLACE_READY};
    struct sql_value created = sql_integer(unix_milliseconds()), checksum = checksum_of(stored.id, message);
    if (job->delay_ms)
        database_run(database, "INSERT INTO delayed_jobs VALUES (?, ?, ?, ?, 0, NULL, ?, ?, ?)",
                     slot_of(&stored), created, job->sender, sql_integer(job->is_kept),
                     time_after(job->delay_ms), checksum, message);
    else
        database_run(database, "INSERT INTO ready_jobs VALUES (?, ?, ?, ?, 0, NULL, ?, ?)", slot_of(&stored),
                     created, job->sender, sql_integer(job->is_kept), checksum, message);
    if (job->key)
        database_run(database, "INSERT INTO job_keys VALUES (?, ?, ?)", slot_of(&stored), job->sender,
                     sql_text(job->key, job->key_size));
    changes->adds_new_jobs |= !job->delay_ms;
    count_in(&stored, PLACE_READY);
    return stored.id;
}

uint64_t job_record_find_key(struct database *database, struct queue *queue, const struct new_job *job) {
    scoped_rows row =
        database_query(database, "SELECT slot FROM job_keys WHERE slot >> 49 = ? AND sender = ? AND key = ?",
                       sql_integer(queue->number), job->sender, sql_text(job->key, job->key_size));
    return database_next_row(database, row) ? column_number(row, 0) & LAST_JOB_ID : 0;
}

void job_record_complete(struct database *database, const struct stored_job *job, uint32_t attempts,
                         struct value result) {
    scoped_buffer scratch = {0};
    struct sql_value value = flatten(database, result, &scratch);
    database_run(database,
                 "INSERT INTO ended_jobs SELECT slot, created, sender, is_kept, ?, NULL, 'done', ?, ?, ? "
                 "FROM ready_jobs WHERE slot = ?",
                 sql_integer(attempts), expiry_of(job), checksum_of(job->id, value), value, slot_of(job));
    end_row(database, job);
}

void job_record_delay(struct database *database, const struct stored_job *job, uint32_t attempts,
                      const char *error, uint64_t delay_ms) {
    database_run(database,
                 "INSERT INTO delayed_jobs SELECT slot, created, sender, is_kept, ?, ?, ?, checksum, message "
                 "FROM ready_jobs WHERE slot = ?",
                 sql_integer(attempts), sql_text(error, strlen(error)), time_after(delay_ms), slot_of(job));
    delete_row(database, job);
    count_in(job, PLACE_DELAYED);
    if (job->queue->changes.settings.is_ordered)
        job->queue->changes.summary.head = job->id;
}

void job_record_fail(struct database *database, const struct stored_job *job, uint32_t attempts,
                     const char *error) {
    database_run(
        database,
        "INSERT INTO ended_jobs SELECT slot, created, sender, is_kept, ?, ?, 'failed', NULL, checksum, "
        "message FROM ready_jobs WHERE slot = ?",
        sql_integer(attempts), sql_text(error, strlen(error)), slot_of(job));
    end_row(database, job);
    count_in(job, PLACE_FAILED);
}

void job_record_cancel(struct database *database, const struct stored_job *job, bool was_running) {
    database_run(
        database,
        "INSERT INTO ended_jobs SELECT slot, created, sender, 1, attempts + ?, error, 'cancelled', ?, "
        "NULL, NULL FROM (" JOBS_WHERE("slot = ?3") ")",
        sql_integer(was_running), expiry_of(job), slot_of(job));
    end_row(database, job);
}

void job_record_make_ready(struct database *database, const struct stored_job *job) {
    if (job->place == PLACE_DELAYED)
        database_run(
            database,
            "INSERT INTO ready_jobs SELECT slot, created, sender, is_kept, attempts, error, checksum, "
            "message FROM delayed_jobs WHERE slot = ?",
            slot_of(job));
    else
        database_run(database,
                     "INSERT INTO ready_jobs SELECT slot, created, sender, is_kept, 0, NULL, checksum, value "
                     "FROM ended_jobs WHERE slot = ?",
                     slot_of(job));
    delete_row(database, job);
    count_in(job, PLACE_READY);
    job->queue->changes.adds_old_jobs = true;
}

void job_record_forget(struct database *database, const struct stored_job *job) {
    end_row(database, job);
}

void job_record_remove(struct database *database, const struct stored_job *job) {
    end_row(database, job);
    database_run(database, "DELETE FROM job_keys WHERE slot = ?", slot_of(job));
}
