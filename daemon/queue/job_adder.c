#include "daemon/queue/job_adder.h"

#include "daemon/queue/job_record.h"
#include "daemon/queue/summary.h"

enum { FIRST_SLOT, CREATED, SENDER, IS_KEPT };

#define INSERT "INSERT OR FAIL INTO ready_jobs VALUES "
#define ROW(offset) "(?1 + " #offset ", ?2, ?3, ?4, 0, NULL, ?, ?, ?)"
#define FOUR_ROWS(a, b, c, d) ROW(a) ", " ROW(b) ", " ROW(c) ", " ROW(d)

static const char insert_one[] = INSERT ROW(0);
static const char insert_many[] = INSERT FOUR_ROWS(0, 1, 2, 3) ", " FOUR_ROWS(4, 5, 6, 7) ", " FOUR_ROWS(
    8, 9, 10, 11) ", " FOUR_ROWS(12, 13, 14, 15);

static struct sql_value *parameters_of_row(struct job_adder *adder, size_t row) {
    return adder->parameters + SHARED_PARAMETERS + PARAMETERS_PER_ROW * row;
}

void job_adder_flush(struct job_adder *adder) {
    size_t count = adder->row_count;
    adder->row_count = 0;
    if (count == ROWS_PER_INSERT) {
        database_run_with(adder->database, insert_many, adder->parameters,
                          SHARED_PARAMETERS + PARAMETERS_PER_ROW * ROWS_PER_INSERT);
        return;
    }
    for (size_t row = 0; row < count; row++, adder->parameters[FIRST_SLOT].number++) {
        memmove(parameters_of_row(adder, 0), parameters_of_row(adder, row),
                PARAMETERS_PER_ROW * sizeof(struct sql_value));
        database_run_with(adder->database, insert_one, adder->parameters,
                          SHARED_PARAMETERS + PARAMETERS_PER_ROW);
    }
}

static bool continues_rows(const struct job_adder *adder, struct sql_value slot, const struct new_job *job) {
    const struct sql_value *shared = adder->parameters;
    return adder->row_count && adder->row_count < ROWS_PER_INSERT &&
           slot.number == shared[FIRST_SLOT].number + adder->row_count &&
           job->is_kept == shared[IS_KEPT].number && job->sender.number == shared[SENDER].number &&
           job->sender.bytes == shared[SENDER].bytes;
}

static void add_ready(struct job_adder *adder, uint64_t id, const struct new_job *job,
                      struct sql_value message) {
    struct sql_value slot = queue_slot(adder->queue, id);
    if (!continues_rows(adder, slot, job)) {
        job_adder_flush(adder);
        adder->parameters[FIRST_SLOT] = slot;
        adder->parameters[CREATED] = sql_integer(adder->now);
        adder->parameters[SENDER] = job->sender;
        adder->parameters[IS_KEPT] = sql_integer(job->is_kept);
    }
    struct sql_value *row = parameters_of_row(adder, adder->row_count++);
    row[0] = job_record_checksum(job_record_seed(id, job->name), message);
    row[1] = message;
    row[2] = job->name.bytes ? sql_text(job->name.bytes, job->name.size) : SQL_NULL;
}

static void add_delayed(struct job_adder *adder, uint64_t id, const struct new_job *job,
                        struct sql_value message) {
    database_run(
        adder->database, "INSERT OR FAIL INTO delayed_jobs VALUES (?, ?, ?, ?, 0, NULL, ?, ?, ?, NULL)",
        queue_slot(adder->queue, id), sql_integer(adder->now), job->sender, sql_integer(job->is_kept),
        job_record_time_after(job->delay_ms), job_record_checksum(id, message), message);
}

uint64_t job_adder_add(struct job_adder *adder, const struct new_job *job) {
    struct queue *queue = adder->queue;
    if (queue->table->last_job_id == LAST_JOB_ID) {
        database_fail(adder->database, &(struct fault){ISO_E_LIMIT, "every job id has been used"});
        return 0;
    }
    uint64_t id = ++queue->table->last_job_id;
    struct buffer scratch = {0};
    struct sql_value message = job_record_flatten(adder->database, job->value, &scratch);
    if (job->delay_ms)
        add_delayed(adder, id, job, message);
    else
        add_ready(adder, id, job, message);
    if (job->value.referenced_size) {
        job_adder_flush(adder);
        buffer_deinit(&scratch);
    }
    if (job->key)
        database_run(adder->database, "INSERT OR FAIL INTO job_keys VALUES (?, ?, ?)", queue_slot(queue, id),
                     job->sender, sql_text(job->key, job->key_size));

    struct queue_changes *changes = summary_begin_changes(queue);
    changes->adds_new_jobs |= !job->delay_ms;
    changes->summary.pending++;
    changes->summary.bytes += message.number + job->name.size + JOB_OVERHEAD;
    changes->summary.kept_bytes += job->key ? job->key_size + JOB_OVERHEAD : 0;
    changes->totals.enqueued++;
    return id;
}

uint64_t job_adder_find_key(struct job_adder *adder, const struct new_job *job) {
    scoped_rows row = database_query(
        adder->database, "SELECT slot FROM job_keys WHERE slot >> 49 = ? AND sender = ? AND key = ?",
        sql_integer(adder->queue->number), job->sender, sql_text(job->key, job->key_size));
    return database_next_row(adder->database, row) ? column_number(row, 0) & LAST_JOB_ID : 0;
}
