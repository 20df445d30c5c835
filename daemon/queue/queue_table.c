#include "daemon/queue/queue_table.h"

#include "daemon/queue/attempt.h"
#include "daemon/queue/lifecycle.h"
#include "daemon/queue/summary.h"
#include "daemon/queue/sweep.h"
#include "daemon/queue/waiters.h"
#include "daemon/queue/window.h"

#include <stdlib.h>
#include <sys/param.h>

/* Loading the stored queues. If the database opens late, some of them may be open already. */

enum {
    COLUMN_NUMBER,
    COLUMN_NAME,
    COLUMN_ATTEMPTS,
    COLUMN_BACKOFF,
    COLUMN_TIMEOUT,
    COLUMN_ORDERED,
    COLUMN_MAX_SIZE,
    COLUMN_KEEP,
    COLUMN_PENDING,
    COLUMN_FAILED,
    COLUMN_BYTES,
    COLUMN_KEPT_BYTES,
    COLUMN_HEAD,
    COLUMN_LAST_ID,
};

static int open_stored(struct queue_table *table, struct column_bytes name, sqlite3_stmt *row,
                       struct queue **out, struct fault *fault) {
    struct queue_settings settings = {.attempts = column_number(row, COLUMN_ATTEMPTS),
                                      .backoff_ms = column_number(row, COLUMN_BACKOFF),
                                      .timeout_ms = column_number(row, COLUMN_TIMEOUT),
                                      .max_size = column_number(row, COLUMN_MAX_SIZE),
                                      .keep_ms = column_number(row, COLUMN_KEEP),
                                      .is_ordered = column_number(row, COLUMN_ORDERED)};
    registry_scope(table->broker);
    int error = queue_find_or_open(table, name.bytes ? name.bytes : "", name.size, &settings, out, fault);
    if (!error && !(*out)->is_configured)
        queue_set_settings(*out, &settings);
    return error;
}

static int load_queue(struct queue_table *table, struct database *database, sqlite3_stmt *row,
                      struct fault *fault) {
    struct column_bytes name = column_bytes(database, row, COLUMN_NAME);
    uint64_t number = column_number(row, COLUMN_NUMBER);
    struct queue *queue;
    int error = database_take_error(database, fault);
    if (error || (error = open_stored(table, name, row, &queue, fault)))
        return error;
    if (!number || number > MOST_QUEUES || (queue->number && queue->number != number))
        return fault_set(fault, ISO_E_FAILED, "the record of the queue \"%s\" in %s is damaged",
                         queue_name(queue), disk_folder(table->broker->disk));
    if (!queue->number)
        queue_set_number(queue, number);
    table->last_job_id = MAX(table->last_job_id, column_number(row, COLUMN_LAST_ID));
    struct queue_summary summary = {.pending = column_number(row, COLUMN_PENDING),
                                    .failed = column_number(row, COLUMN_FAILED),
                                    .bytes = column_number(row, COLUMN_BYTES),
                                    .kept_bytes = column_number(row, COLUMN_KEPT_BYTES),
                                    .head = column_number(row, COLUMN_HEAD)};
    summary_read_times(queue, database, &summary);
    lock_scope(queue_lock(queue));
    queue->summary = summary;
    queue->is_stored = true;
    window_rewind(queue);
    queue_arm_timer(queue, clock_now()); /* for the delays and results that are due */
    return 0;
}

static int load(struct disk_loader *loader, struct database *database, struct fault *fault) {
    struct queue_table *table = container_of(loader, struct queue_table, loader);
    scoped_rows counter =
        database_query(database, "SELECT value FROM counters WHERE name = 'last_job_id'", SQL_NULL);
    if (database_next_row(database, counter))
        table->last_job_id = MAX(table->last_job_id, column_number(counter, 0));
    scoped_rows rows = database_query(database, "SELECT * FROM queues", SQL_NULL);
    int error = 0;
    while (!error && database_next_row(database, rows))
        error = load_queue(table, database, rows, fault);
    return error ? error : database_take_error(database, fault);
}

/* The queue then refuses senders with the disk's error. Otherwise its workers would make a plain pool. */
static int hold_name(struct disk_loader *loader, const char *name, size_t size, struct fault *fault) {
    struct queue_table *table = container_of(loader, struct queue_table, loader);
    if (name_check(name, size, fault))
        return 0;
    registry_scope(table->broker);
    return queue_find_or_open(table, name, size, &DEFAULT_QUEUE_SETTINGS, &(struct queue *){NULL}, fault);
}

int queues_start(struct broker *broker, struct fault *fault) {
    struct queue_table *table = broker->queues = malloc(sizeof *table);
    if (!table)
        return fault_no_memory(fault);
    *table = (struct queue_table){.broker = broker, .loader = {load, hold_name}};
    lock_init(&table->waiters_lock, LOCK_JOB_WAITERS);
    return disk_open(broker->disk, &table->loader, fault);
}

/* Calls the function for each queue, with that queue's lock held. */
static void for_each_queue(struct broker *broker, void (*function)(struct queue *queue)) {
    registry_scope(broker);
    table_for_each (queue, &broker->queues->queues, struct queue, entry) {
        lock_scope(queue_lock(queue));
        function(queue);
    }
}

void queues_on_clock_set(struct broker *broker) {
    for_each_queue(broker, sweep_schedule);
}

/* Stopping */

void queues_begin_stop(struct broker *broker) {
    for_each_queue(broker, waiters_review);
}

static struct queue *any_queue(struct queue_table *table) {
    registry_scope(table->broker);
    return table_item_at(table_seek(&table->queues, 0), offsetof(struct queue, entry));
}

struct closing_task {
    struct disk_task task;
    struct queue_table *table;
};

static void close_all(struct disk_task *task, struct database *database, const struct fault *failure) {
    (void)database, (void)failure;
    static const struct fault cause = {ISO_E_CLOSED, "the daemon is stopping"};
    for (struct queue *queue; (queue = any_queue(container_of(task, struct closing_task, task)->table));)
        queue_close(queue, &cause);
}

void queues_stop(struct broker *broker) {
    struct closing_task closing = {{.finish = close_all, .needs_no_database = true}, broker->queues};
    if (!closing.table)
        return;
    for_each_queue(broker, attempts_save_again);
    disk_wait_until_idle(broker->disk);
    if (!any_queue(closing.table))
        return;
    disk_submit(broker->disk, &closing.task);
    disk_wait_until_idle(broker->disk);
}

void queues_free(struct queue_table *table) {
    assert(!table || (!table->queues.count && !table->by_number.count && !table->awaited_jobs.count));
    free(table);
}
