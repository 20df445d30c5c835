#include "daemon/queue/queue_commands.h"

#include "daemon/disk/purge.h"
#include "daemon/dispatch/provider.h"
#include "daemon/queue/lifecycle.h"
#include "daemon/queue/queue_capture.h"
#include "daemon/queue/summary.h"
#include "proto/units.h"

#include <inttypes.h>
#include <stdlib.h>

struct queue_command {
    struct disk_task task;
    struct queue *queue;     /* retained */
    struct request *request; /* retained */
    struct queue_settings settings;
    char *capture_list; /* NULL for a deletion */
    bool has_opened;    /* the command has made the queue, and so closes it if it cannot be stored */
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
    free(command->capture_list);
    free(command);
}

static int explain_deleted(const struct queue *queue, struct fault *fault) {
    return fault_set(fault, ISO_E_NOT_FOUND, "the queue \"%s\" has been deleted", queue_name(queue));
}

static bool has_capture_list(struct queue *queue, const char *list) {
    lock_scope(queue_lock(queue));
    return strcmp(queue_capture_list(queue), list) == 0;
}

static void write_creation(struct disk_task *task, struct database *database) {
    (void)database;
    struct queue_command *command = container_of(task, struct queue_command, task);
    struct queue *queue = command->queue;
    if (queue->is_deleted) {
        explain_deleted(queue, &command->refusal);
        return;
    }
    const char *setting =
        queue_settings_difference(&summary_begin_changes(queue)->settings, &command->settings);
    if (!setting && !has_capture_list(queue, command->capture_list))
        setting = "capture";
    if (setting)
        fault_format(&command->refusal, ISO_E_EXISTS,
                     "the queue \"%s\" exists with other settings (its `%s` differs); the configuration's "
                     "`queues` can change them",
                     queue_name(queue), setting);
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
    return queue_find_or_open(broker->queues, name, size, &command->settings, command->capture_list,
                              &command->queue, fault);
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
                 const char *capture_list, struct request **out, struct fault *fault) {
    struct queue_command wanted = {.task = {.write = write_creation, .finish = finish_creation},
                                   .settings = *settings,
                                   .capture_list = strdup(capture_list)};
    int error = wanted.capture_list ? submit(caller, name, size, &wanted, find_to_create, out, fault)
                                    : fault_no_memory(fault);
    if (error)
        free(wanted.capture_list);
    return error;
}

int queue_delete(struct actor *caller, const char *name, size_t size, bool is_forced, struct request **out,
                 struct fault *fault) {
    struct queue_command wanted = {.task = {.write = write_deletion, .finish = finish_deletion},
                                   .is_forced = is_forced};
    return submit(caller, name, size, &wanted, find_to_delete, out, fault);
}
