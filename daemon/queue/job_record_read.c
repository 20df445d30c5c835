#include "daemon/queue/job.h"
#include "daemon/queue/job_record.h"
#include "daemon/queue/summary.h"
#include "proto/utf8.h"
#include "proto/validate.h"
#include "proto/writer.h"

#include <inttypes.h>
#include <sys/param.h>

enum {
    COLUMN_SLOT,
    COLUMN_PLACE,
    COLUMN_CREATED,
    COLUMN_SENDER,
    COLUMN_ATTEMPTS,
    COLUMN_ERROR,
    COLUMN_DUE,
    COLUMN_SIZE,
    COLUMN_NAME,
};

static const char *const place_names[] = {[PLACE_READY] = "ready",
                                          [PLACE_DELAYED] = "delayed",
                                          [PLACE_FAILED] = "failed",
                                          [PLACE_DONE] = "done",
                                          [PLACE_CANCELLED] = "cancelled"};

int job_not_found(uint64_t id, struct fault *fault) {
    return fault_set(fault, ISO_E_NOT_FOUND,
                     "there is no job %" PRIu64 "; a job that has ended is kept only for its queue's `keep`, "
                     "and only if it came from enqueue",
                     id);
}

uint32_t job_record_read_uid(sqlite3_stmt *row, int column) {
    return sqlite3_column_type(row, column) == SQLITE_INTEGER ? (uint32_t)column_number(row, column)
                                                              : NO_CREDENTIAL;
}

/* The checksum is no defence against a file that was made on purpose, so the value is validated too. */
bool job_record_read_value(struct database *database, sqlite3_stmt *row, int checksum_column, uint64_t seed,
                           struct value *out) {
    struct column_bytes stored = column_bytes(database, row, checksum_column + 1);
    *out = value_of(stored.bytes, stored.size);
    struct fault fault;
    return stored.size &&
           database_checksum(seed, stored.bytes, stored.size) == column_number(row, checksum_column) &&
           !validate_message(stored.bytes, stored.size, &fault);
}

/* A text that has been damaged reads as absent, since clients refuse a str that is not UTF-8. */
static struct column_bytes read_text(struct database *database, sqlite3_stmt *row, int column) {
    struct column_bytes text = column_bytes(database, row, column);
    return text.bytes && utf8_is_valid(text.bytes, text.size) ? text : (struct column_bytes){0};
}

static enum job_place read_place(struct database *database, sqlite3_stmt *row) {
    struct column_bytes text = column_bytes(database, row, COLUMN_PLACE);
    for (enum job_place place = PLACE_READY; place <= PLACE_CANCELLED; place++)
        if (text.size == strlen(place_names[place]) && memcmp(text.bytes, place_names[place], text.size) == 0)
            return place;
    return PLACE_FAILED;
}

void job_record_read(struct database *database, sqlite3_stmt *row, struct queue *queue,
                     struct job_record *out) {
    uint64_t id = column_number(row, COLUMN_SLOT) & LAST_JOB_ID, now = unix_milliseconds();
    enum job_place place = read_place(database, row);
    bool runs = place == PLACE_READY && job_is_running(queue, id);
    struct column_bytes name = column_bytes(database, row, COLUMN_NAME);
    *out = (struct job_record){.stored = {queue, id, column_number(row, COLUMN_SIZE) + name.size, place},
                               .state = runs                     ? "running"
                                        : place <= PLACE_DELAYED ? "waiting"
                                                                 : place_names[place],
                               .attempts = column_number(row, COLUMN_ATTEMPTS) + runs,
                               .age_ms = now - MIN(now, column_number(row, COLUMN_CREATED)),
                               .due_ms = MAX(now, column_number(row, COLUMN_DUE)) - now,
                               .uid = job_record_read_uid(row, COLUMN_SENDER),
                               .is_captured = name.bytes != NULL,
                               .error = read_text(database, row, COLUMN_ERROR),
                               .name = read_text(database, row, COLUMN_NAME)};
    if (out->uid == NO_CREDENTIAL)
        out->node = read_text(database, row, COLUMN_SENDER);
}

struct queue *job_record_find_queue(struct database *database, struct queue_table *table, uint64_t id) {
    if (!id || id > LAST_JOB_ID)
        return NULL;
    scoped_rows row =
        database_query(database,
                       "SELECT number FROM queues WHERE "
                       "EXISTS (SELECT 1 FROM ready_jobs WHERE slot = (number << 49) + ?1) OR "
                       "EXISTS (SELECT 1 FROM delayed_jobs WHERE slot = (number << 49) + ?1) OR "
                       "EXISTS (SELECT 1 FROM ended_jobs WHERE slot = (number << 49) + ?1)",
                       sql_integer(id));
    return database_next_row(database, row) ? queue_with_number(table, column_number(row, 0)) : NULL;
}

static sqlite3_stmt *query_job(struct database *database, struct queue *queue, uint64_t id) {
    return database_query(database, JOBS_WHERE("slot = ?1"), queue_slot(queue, id));
}

bool job_record_find(struct database *database, struct queue *queue, uint64_t id, struct job_record *out) {
    scoped_rows row = query_job(database, queue, id);
    if (!database_next_row(database, row))
        return false;
    job_record_read(database, row, queue, out);
    out->node = out->error = out->name = (struct column_bytes){0};
    return true;
}

/* Describing. Each of these appends a key and its value, or nothing if there is no value. */

static void put_column(struct buffer *out, const char *key, struct column_bytes text) {
    if (!text.bytes)
        return;
    write_text(out, key);
    write_str(out, text.bytes, text.size);
}

static void put_key(struct database *database, const struct stored_job *job, struct buffer *out) {
    scoped_rows row =
        database_query(database, "SELECT key FROM job_keys WHERE slot = ?", queue_slot(job->queue, job->id));
    if (database_next_row(database, row))
        put_column(out, "key", read_text(database, row, 0));
}

/* The value of a job that has ended. Returns false if that is damaged. */
static bool put_value(struct database *database, const struct stored_job *job, const char *key, uint64_t seed,
                      struct buffer *out) {
    scoped_rows row = database_query(database, "SELECT checksum, value FROM ended_jobs WHERE slot = ?",
                                     queue_slot(job->queue, job->id));
    struct value value;
    if (!database_next_row(database, row) || !job_record_read_value(database, row, 0, seed, &value))
        return false;
    write_text(out, key);
    buffer_append(out, value.data, value.size);
    return true;
}

/* Returns false if the job's result is damaged. */
static bool put_fields(struct database *database, const struct job_record *job, struct buffer *out) {
    put_number(out, "id", job->stored.id);
    put_text(out, "queue", queue_name(job->stored.queue));
    put_column(out, "name", job->name);
    put_text(out, "state", job->state);
    put_number(out, "attempts", job->attempts);
    if (job->uid != NO_CREDENTIAL)
        put_number(out, "uid", job->uid);
    put_column(out, "node", job->node);
    put_key(database, &job->stored, out);
    put_number(out, "age_ms", job->age_ms);
    if (job->stored.place == PLACE_DELAYED)
        put_number(out, "due_ms", job->due_ms);
    put_column(out, "error", job->error);
    if (job->stored.place == PLACE_READY)
        job_put_progress(job->stored.queue, job->stored.id, out);
    if (job->stored.place == PLACE_FAILED)
        put_value(database, &job->stored, "message", job_record_seed(job->stored.id, job->name), out);
    return job->stored.place != PLACE_DONE ||
           put_value(database, &job->stored, "result", job->stored.id, out);
}

/* A map of under 16 keys has its count in its first byte, so that can be filled in last. */
static void count_keys(uint8_t *map, size_t size) {
    unsigned keys_and_values = 0;
    for (struct reader contents = reader_of(map + 1, size - 1); reader_skip(&contents);)
        keys_and_values++;
    *map += keys_and_values / 2;
}

int job_record_describe(struct database *database, struct queue *queue, uint64_t id, struct buffer *out,
                        struct fault *fault) {
    scoped_rows row = query_job(database, queue, id);
    if (!database_next_row(database, row))
        return database_take_error(database, fault) ? fault->code : job_not_found(id, fault);
    struct job_record job;
    job_record_read(database, row, queue, &job);
    size_t start = out->size;
    write_map(out, 0);
    bool is_intact = put_fields(database, &job, out);
    if (database_take_error(database, fault))
        return fault->code;
    if (!is_intact)
        return fault_set(fault, ISO_E_FAILED,
                         "job %" PRIu64 " is done, but its result is damaged on the disk", id);
    if (out->failed)
        return fault_no_memory(fault);
    count_keys(out->data + start, out->size - start);
    return 0;
}
