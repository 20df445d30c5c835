#include "daemon/queue/queue_table.h"

#include "daemon/disk/purge.h"
#include "daemon/dispatch/provider.h"
#include "daemon/queue/attempt.h"
#include "daemon/queue/job_record.h"
#include "daemon/queue/lifecycle.h"
#include "daemon/queue/summary.h"
#include "daemon/queue/sweep.h"
#include "daemon/queue/waiters.h"
#include "daemon/queue/window.h"
#include "proto/units.h"

#include <inttypes.h>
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

static int find_or_open(struct queue_table *table, const char *name, size_t size,
                        const struct queue_settings *settings, struct queue **out, struct fault *fault) {
    *out = queue_find(table->broker, name, size);
    return *out ? 0 : queue_open(table, name, size, settings, out, fault);
}

static int open_stored(struct queue_table *table, struct column_bytes name, sqlite3_stmt *row,
                       struct queue **out, struct fault *fault) {
    struct queue_settings settings = {.attempts = column_number(row, COLUMN_ATTEMPTS),
                                      .backoff_ms = column_number(row, COLUMN_BACKOFF),
                                      .timeout_ms = column_number(row, COLUMN_TIMEOUT),
                                      .max_size = column_number(row, COLUMN_MAX_SIZE),
                                      .keep_ms = column_number(row, COLUMN_KEEP),
                                      .is_ordered = column_number(row, COLUMN_ORDERED)};
    registry_scope(table->broker);
    int error = find_or_open(table, name.bytes ? name.bytes : "", name.size, &settings, out, fault);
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
    queue_arm_timer(queue, clock_now()); /* it must submit no task while the database is being opened */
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
    return find_or_open(table, name, size, &DEFAULT_QUEUE_SETTINGS, &(struct queue *){NULL}, fault);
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

/* Creating and deleting */

struct queue_command {
    struct disk_task task;
    struct queue *queue;     /* retained */
    struct request *request; /* retained */
    struct queue_settings settings;
    bool has_opened; /* the command has made the queue, and so closes it if it cannot be stored */
    bool is_forced, has_deleted;
    struct fault refusal; /* its code may be 0 */
};

static void end_command(struct queue_command *command, const struct fault *failure) {
    if (failure || command->refusal.code)
        request_end_with_fault(command->request, failure ? failure : &command->refusal);
    else
        request_end(command->request, 0, NULL, NULL);
    request_release(command->request);
    queue_release(command->queue);
    free(command);
}

static int explain_deleted(const struct queue *queue, struct fault *fault) {
    return fault_set(fault, ISO_E_NOT_FOUND, "the queue \"%s\" has been deleted", queue_name(queue));
}

static void write_creation(struct disk_task *task, struct database *database) {
    (void)database;
    struct queue_command *command = container_of(task, struct queue_command, task);
    struct queue *queue = command->queue;
    if (queue->is_deleted)
        explain_deleted(queue, &command->refusal);
    else if (!queue_settings_equal(&summary_begin_changes(queue)->settings, &command->settings))
        fault_format(
            &command->refusal, ISO_E_EXISTS,
            "the queue \"%s\" exists with other settings; the configuration's `queues` can change them",
            queue_name(queue));
}

/* With the registry held: returns ISO_E_INVALID if the configuration needs the queue. */
static int check_unconfigured(const struct queue *queue, struct fault *fault) {
    if (queue->is_configured)
        return fault_set(fault, ISO_E_INVALID,
                         "the queue \"%s\" is in the configuration; remove it there, and reload, first",
                         queue_name(queue));
    if (queue->hub.provider)
        return fault_set(
            fault, ISO_E_INVALID,
            "the configured isolate %s provides the queue \"%s\"; change that, and reload, first",
            queue->hub.provider->name, queue_name(queue));
    return 0;
}

static bool is_unwanted(struct queue *queue) {
    registry_scope(queue->hub.actor.broker);
    return !queue->is_stored && !check_unconfigured(queue, &(struct fault){0});
}

/* This runs after the rest of its batch, which may have posts to the queue. */
static void undo_creation(struct disk_task *task, struct database *database, const struct fault *failure) {
    (void)database;
    struct queue_command *command = container_of(task, struct queue_command, task);
    if (!command->queue->is_deleted && is_unwanted(command->queue)) {
        command->queue->is_deleted = true;
        queue_close(command->queue, failure);
    }
    end_command(command, failure);
}

static void finish_creation(struct disk_task *task, struct database *database, const struct fault *failure) {
    (void)database;
    struct queue_command *command = container_of(task, struct queue_command, task);
    if (failure && command->has_opened) {
        task->finish = undo_creation;
        disk_add_follow_up(queue_disk(command->queue), task);
    } else {
        end_command(command, failure);
    }
}

static void write_deletion(struct disk_task *task, struct database *database) {
    struct queue_command *command = container_of(task, struct queue_command, task);
    struct queue *queue = command->queue;
    if (queue->is_deleted) {
        explain_deleted(queue, &command->refusal);
        return;
    }
    const struct queue_summary *summary = &summary_begin_changes(queue)->summary;
    uint64_t count = summary->pending + summary->failed;
    if (count && !command->is_forced) {
        fault_format(&command->refusal, ISO_E_INVALID,
                     "the queue \"%s\" still has %" PRIu64 " job%s; --force deletes its jobs with it",
                     queue_name(queue), count, plural(count));
        return;
    }
    purge_queue(database, queue->number);
    database_run(database, "DELETE FROM queues WHERE number = ?", sql_integer(queue->number));
    database_note_queue_names(database);
    database_run(database, "INSERT OR REPLACE INTO counters VALUES ('last_job_id', ?)",
                 sql_integer(queue->table->last_job_id));
    queue->is_deleted = command->has_deleted = true;
}

static void finish_deletion(struct disk_task *task, struct database *database, const struct fault *failure) {
    (void)database;
    struct queue_command *command = container_of(task, struct queue_command, task);
    struct queue *queue = command->queue;
    if (command->has_deleted && failure) {
        queue->is_deleted = false;
    } else if (command->has_deleted) {
        struct fault cause;
        explain_deleted(queue, &cause);
        log_notice("deleted the queue \"%s\"; jobs that went with it: %" PRIu64, queue_name(queue),
                   queue->changes.summary.pending + queue->changes.summary.failed);
        queue_close(queue, &cause);
    }
    registry_lock(queue->table->broker);
    queue->deletions--;
    registry_unlock(queue->table->broker);
    end_command(command, failure);
}

/* With the registry held: finds the queue that a command is for. */
typedef int find_function(struct broker *broker, const char *name, size_t size, struct queue_command *command,
                          struct fault *fault);

static int find_to_create(struct broker *broker, const char *name, size_t size, struct queue_command *command,
                          struct fault *fault) {
    command->has_opened = !queue_find(broker, name, size);
    return find_or_open(broker->queues, name, size, &command->settings, &command->queue, fault);
}

static int find_to_delete(struct broker *broker, const char *name, size_t size, struct queue_command *command,
                          struct fault *fault) {
    if ((command->queue = queue_find(broker, name, size))) {
        int error = check_unconfigured(command->queue, fault);
        command->queue->deletions += !error;
        return error;
    }
    if (name_check(name, size, fault) || disk_check(broker->disk, fault))
        return fault->code;
    return fault_set(fault, ISO_E_NOT_FOUND, "there is no queue \"%.*s\"", (int)size, name);
}

static int submit(struct actor *caller, const char *name, size_t size, const struct queue_command *wanted,
                  find_function *find, struct request **out, struct fault *fault) {
    struct queue_command *command = malloc(sizeof *command);
    int error = command ? request_begin_work(caller, NEVER, out, fault) : fault_no_memory(fault);
    if (error) {
        free(command);
        return error;
    }
    *command = *wanted;
    registry_scope(caller->broker);
    if ((error = find(caller->broker, name, size, command, fault))) {
        request_finish(*out);
        *out = NULL;
        free(command);
        return error;
    }
    command->request = request_retain(*out);
    disk_submit(queue_disk(queue_retain(command->queue)), &command->task);
    return 0;
}

int queue_create(struct actor *caller, const char *name, size_t size, const struct queue_settings *settings,
                 struct request **out, struct fault *fault) {
    struct queue_command wanted = {.task = {.write = write_creation, .finish = finish_creation},
                                   .settings = *settings};
    return submit(caller, name, size, &wanted, find_to_create, out, fault);
}

int queue_delete(struct actor *caller, const char *name, size_t size, bool is_forced, struct request **out,
                 struct fault *fault) {
    struct queue_command wanted = {.task = {.write = write_deletion, .finish = finish_deletion},
                                   .is_forced = is_forced};
    return submit(caller, name, size, &wanted, find_to_delete, out, fault);
}
