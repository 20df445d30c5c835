#include "daemon/queue/queue_table.h"

#include "daemon/disk/manifest.h"
#include "daemon/queue/attempt.h"
#include "daemon/queue/lifecycle.h"
#include "daemon/queue/queue_capture.h"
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

static int open_stored(struct queue_table *table, struct column_bytes name, const char *capture_list,
                       sqlite3_stmt *row, struct queue **out, struct fault *fault) {
    struct queue_settings settings = {.attempts = column_number(row, COLUMN_ATTEMPTS),
                                      .backoff_ms = column_number(row, COLUMN_BACKOFF),
                                      .timeout_ms = column_number(row, COLUMN_TIMEOUT),
                                      .max_size = column_number(row, COLUMN_MAX_SIZE),
                                      .keep_ms = column_number(row, COLUMN_KEEP),
                                      .is_ordered = column_number(row, COLUMN_ORDERED)};
    registry_scope(table->broker);
    int error = queue_find_or_open(table, name.bytes ? name.bytes : "", name.size, &settings, capture_list,
                                   out, fault);
    if (error || (*out)->is_configured)
        return error;
    struct queue_capture *capture;
    if (!(error = queue_capture_prepare(table->broker, capture_list, &capture, fault)))
        queue_set_settings(*out, &settings, capture);
    return error;
}

static int load_queue(struct queue_table *table, struct database *database, sqlite3_stmt *row,
                      struct fault *fault) {
    struct column_bytes name = column_bytes(database, row, COLUMN_NAME);
    struct column_bytes capture = column_bytes(database, row, QUEUE_CAPTURE_COLUMN);
    uint64_t number = column_number(row, COLUMN_NUMBER);
    scoped_buffer list = {0};
    struct queue *queue;
    int error = database_take_error(database, fault);
    if (error || (error = capture_list_read(&list, capture.bytes, capture.size, fault)) ||
        (error = open_stored(table, name, capture_list_text(&list), row, &queue, fault)))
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
    bool is_current = strcmp(queue_capture_list(queue), capture_list_text(&list)) == 0;
    queue->stored_capture_version = is_current ? queue->capture_version : UINT64_MAX;
    if (!is_current) /* the configuration has changed it while the database was unavailable */
        sweep_submit(queue);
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

/* Opens the queue of one line of the manifest. It then refuses senders, and the publishers that it captures,
 * with the disk's error. Otherwise its workers would make a plain pool, and publishes would pass it
 * unnoticed. The line may be damaged too, or `load` may have opened the queue already. */
static int hold_queue(struct queue_table *table, const char *line, size_t size, bool *is_damaged,
                      struct fault *fault) {
    const char *space = memchr(line, ' ', size);
    size_t name_size = space ? (size_t)(space - line) : size;
    if (name_check(line, name_size, fault)) {
        *is_damaged = true;
        return 0;
    }
    scoped_buffer list = {0};
    int error = space ? capture_list_read(&list, space + 1, size - name_size - 1, fault) : 0;
    if (error == ISO_E_LIMIT)
        return error;
    *is_damaged |= error != 0;
    registry_scope(table->broker);
    return queue_find_or_open(table, line, name_size, &DEFAULT_QUEUE_SETTINGS, capture_list_text(&list),
                              &(struct queue *){NULL}, fault);
}

static int hold_queues(struct disk_loader *loader, struct fault *fault) {
    struct queue_table *table = container_of(loader, struct queue_table, loader);
    const char *folder = disk_folder(table->broker->disk);
    scoped_buffer lines = {0};
    bool is_incomplete = !manifest_read_names(folder, &lines);
    int error = lines.failed ? fault_no_memory(fault) : 0;
    size_t start = 0;
    for (size_t at = 0; !error && at < lines.size; at++) {
        if (lines.data[at] != '\n')
            continue;
        error = hold_queue(table, (const char *)lines.data + start, at - start, &is_incomplete, fault);
        start = at + 1;
    }
    if (!error && (is_incomplete || start < lines.size))
        log_warning(
            "the list of the queues in %s cannot be read either, so a queue that is only stored there, "
            "and is not in the configuration, captures nothing until the database opens",
            folder);
    return error;
}

int queues_start(struct broker *broker, struct fault *fault) {
    struct queue_table *table = broker->queues = malloc(sizeof *table);
    if (!table)
        return fault_no_memory(fault);
    *table = (struct queue_table){.broker = broker, .loader = {.load = load, .on_unavailable = hold_queues}};
    lock_init(&table->waiters_lock, LOCK_JOB_WAITERS);
    disk_add_loader(broker->disk, &table->loader);
    return 0;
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
