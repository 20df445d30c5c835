#include "daemon/queue/summary.h"

#include "daemon/queue/queue_capture.h"
#include "daemon/queue/sweep.h"
#include "daemon/queue/window.h"

struct queue *queue_with_number(struct queue_table *table, uint64_t number) {
    return table_get(&table->by_number, hash_id(number), struct queue, number_entry);
}

void queue_set_number(struct queue *queue, uint64_t number) {
    assert(!queue->number && !queue_with_number(queue->table, number));
    queue->number = number;
    table_add(&queue->table->by_number, &queue->number_entry, hash_id(number));
}

void summary_read_times(struct queue *queue, struct database *database, struct queue_summary *summary) {
    scoped_rows row = database_query(
        database,
        "SELECT (SELECT created FROM ready_jobs WHERE slot BETWEEN ?1 AND ?2 ORDER BY slot LIMIT 1), "
        "(SELECT created FROM delayed_jobs WHERE slot BETWEEN ?1 AND ?2 ORDER BY slot LIMIT 1), "
        "(SELECT min(due) FROM delayed_jobs WHERE slot >> 49 = ?3), "
        "(SELECT min(expires) FROM ended_jobs WHERE slot >> 49 = ?3 AND expires > 0)",
        queue_slot(queue, 0), queue_slot(queue, LAST_JOB_ID), sql_integer(queue->number));
    if (!database_next_row(database, row))
        return;
    uint64_t ready = column_number(row, 0), delayed = column_number(row, 1);
    summary->oldest_created = !delayed || (ready && ready < delayed) ? ready : delayed;
    summary->next_due = column_number(row, 2);
    summary->next_expiry = column_number(row, 3);
}

/* Returns whether the row has another list so far. */
static bool copy_capture_list(struct queue *queue, struct buffer *list) {
    lock_scope(queue_lock(queue));
    buffer_append_text(list, queue_capture_list(queue));
    queue->changes.capture_version = queue->capture_version;
    return queue->capture_version != queue->stored_capture_version;
}

static void write_row(struct disk_task *task, struct database *database) {
    struct queue *queue = container_of(task, struct queue, summary_task);
    const struct queue_settings *settings = &queue->changes.settings;
    struct queue_summary *summary = &queue->changes.summary;
    if (queue->is_deleted)
        return;
    if (queue->number > MOST_QUEUES)
        database_fail(database,
                      &(struct fault){ISO_E_LIMIT, "every queue number is in use; try again later"});
    scoped_buffer list = {0};
    if (copy_capture_list(queue, &list) || !queue->is_stored)
        database_note_queue_names(database);
    if (list.failed)
        database_fail(database, &(struct fault){ISO_E_LIMIT, "out of memory"});
    struct sql_value capture = list.size ? sql_text((const char *)list.data, list.size) : SQL_NULL;
    struct sql_value row[QUEUE_CAPTURE_COLUMN + 1] = {sql_integer(queue->number),
                                                      sql_text(queue_name(queue), queue->hub.name->size),
                                                      sql_integer(settings->attempts),
                                                      sql_integer(settings->backoff_ms),
                                                      sql_integer(settings->timeout_ms),
                                                      sql_integer(settings->is_ordered),
                                                      sql_integer(settings->max_size),
                                                      sql_integer(settings->keep_ms),
                                                      sql_integer(summary->pending),
                                                      sql_integer(summary->failed),
                                                      sql_integer(summary->bytes),
                                                      sql_integer(summary->kept_bytes),
                                                      sql_integer(summary->head),
                                                      sql_integer(queue->table->last_job_id),
                                                      capture};
    row[QUEUE_COLUMNS] = sql_integer(database_row_checksum(row, QUEUE_COLUMNS + (list.size > 0)));
    row[QUEUE_CAPTURE_COLUMN] = capture;
    database_run_with(database,
                      "INSERT OR REPLACE INTO queues VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
                      row, QUEUE_CAPTURE_COLUMN + 1);
    summary_read_times(queue, database, summary);
}

/* With the queue's lock held. The counts and the jobs in memory change in one step, so they always agree. */
static void apply_changes(struct queue *queue) {
    struct queue_changes *changes = &queue->changes;
    list_for_each (job, &changes->written_jobs, struct job, link)
        job_remove(job);
    if (changes->adds_old_jobs || changes->summary.head != queue->summary.head)
        window_rewind(queue);
    queue->has_more |= changes->adds_new_jobs;
    queue->summary = changes->summary;
    queue->totals = changes->totals;
    queue->is_stored = true;
    queue->stored_capture_version = changes->capture_version;
    if (list_is_empty(&queue->unsaved))
        queue->paused_until = 0;
    sweep_schedule(queue);
}

/* This runs after all else in the batch, so senders are answered before any job is loaded. */
static void refill(struct disk_task *task, struct database *database, const struct fault *failure) {
    struct queue *queue = container_of(task, struct queue, summary_task);
    queue->is_in_batch = false;
    if (!failure)
        window_fill(queue, database);
    lock_acquire(queue_lock(queue));
    queue->is_loading = false;
    queue_update_and_unlock(queue);
    queue_release(queue);
}

static void finish_row(struct disk_task *task, struct database *database, const struct fault *failure) {
    (void)database;
    struct queue *queue = container_of(task, struct queue, summary_task);
    lock_acquire(queue_lock(queue));
    queue->reserved_bytes -= queue->changes.reserved_bytes;
    queue->is_loading = !failure;
    if (!failure)
        apply_changes(queue);
    lock_release(queue_lock(queue));
    task->finish = refill;
    disk_add_follow_up(queue_disk(queue), task);
}

static uint64_t first_free_number(struct queue_table *table) {
    uint64_t number = 1;
    while (queue_with_number(table, number) || disk_is_purging(table->broker->disk, number))
        number++;
    return number;
}

struct queue_changes *summary_begin_changes(struct queue *queue) {
    assert(!queue->is_deleted);
    if (queue->is_in_batch)
        return &queue->changes;
    if (!queue->number)
        queue_set_number(queue, first_free_number(queue->table));
    queue->is_in_batch = true;
    queue->summary_task = (struct disk_task){.write = write_row, .finish = finish_row};
    disk_add_summary(queue_disk(queue_retain(queue)), &queue->summary_task);
    lock_scope(queue_lock(queue));
    queue->changes = (struct queue_changes){
        .summary = queue->summary, .totals = queue->totals, .settings = queue->settings};
    list_init(&queue->changes.written_jobs);
    return &queue->changes;
}
