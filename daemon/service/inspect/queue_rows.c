#include "daemon/service/inspect/queue_rows.h"

#include "daemon/queue/job.h"
#include "daemon/queue/queue_capture.h"

enum {
    NAME,
    WAITING,
    RUNNING,
    FAILED,
    WORKERS,
    BYTES,
    OLDEST_MS,
    KEPT_BYTES,
    ENQUEUED,
    COMPLETED,
    ATTEMPTS,
    BACKOFF_MS,
    TIMEOUT_MS,
    ORDERED,
    MAX_SIZE,
    KEEP_MS,
    CAPTURE,
};

static const struct key queue_keys[] = {
    [NAME] = {"name", KEY_TEXT, false},
    [WAITING] = {"waiting", KEY_NUMBER, false},
    [RUNNING] = {"running", KEY_NUMBER, false},
    [FAILED] = {"failed", KEY_NUMBER, false},
    [WORKERS] = {"workers", KEY_NUMBER, false},
    [BYTES] = {"bytes", KEY_SIZE, false},
    [OLDEST_MS] = {"oldest_ms", KEY_MILLISECONDS, false},
    [KEPT_BYTES] = {"kept_bytes", KEY_SIZE, false},
    [ENQUEUED] = {"enqueued", KEY_NUMBER, false},
    [COMPLETED] = {"completed", KEY_NUMBER, false},
    [ATTEMPTS] = {"attempts", KEY_NUMBER, false},
    [BACKOFF_MS] = {"backoff_ms", KEY_MILLISECONDS, false},
    [TIMEOUT_MS] = {"timeout_ms", KEY_MILLISECONDS, false},
    [ORDERED] = {"ordered", KEY_FLAG, false},
    [MAX_SIZE] = {"max_size", KEY_SIZE, false},
    [KEEP_MS] = {"keep_ms", KEY_MILLISECONDS, false},
    [CAPTURE] = {"capture", KEY_TEXT, true},
    {0},
};

static void read_queue(struct listing_row *row, struct queue *queue) {
    struct queue_stats stats = queue_read_stats(queue);
    const struct queue_settings *settings = &stats.settings;
    *row = (struct listing_row){
        .cells =
            {
                [NAME] = cell_text(queue_name(queue)),
                [WAITING] = cell_number(stats.waiting),
                [RUNNING] = cell_number(stats.running),
                [FAILED] = cell_number(stats.failed),
                [WORKERS] = cell_number(stats.workers),
                [BYTES] = cell_number(stats.bytes),
                [OLDEST_MS] =
                    stats.waiting || stats.running ? cell_number(stats.oldest_ms) : (struct cell){0},
                [KEPT_BYTES] = cell_number(stats.kept_bytes),
                [ENQUEUED] = cell_number(stats.totals.enqueued),
                [COMPLETED] = cell_number(stats.totals.completed),
                [ATTEMPTS] = settings->attempts == ATTEMPTS_FOREVER ? cell_text("forever")
                                                                    : cell_number(settings->attempts),
                [BACKOFF_MS] = cell_number(settings->backoff_ms),
                [TIMEOUT_MS] = cell_number(settings->timeout_ms),
                [ORDERED] = cell_number(settings->is_ordered),
                [MAX_SIZE] = cell_number(settings->max_size),
                [KEEP_MS] = cell_number(settings->keep_ms),
            },
        .port = queue->intake_port};
}

static enum listing_result step_queues(struct listing_iterator *iterator, struct listing_row *row) {
    struct table_entry *entry =
        listing_next_in_table(&iterator->viewer->broker->queues->queues, &iterator->cursor);
    if (!entry)
        return LISTING_END;
    read_queue(row, container_of(entry, struct queue, entry));
    return LISTING_ROW;
}

static struct text_list captured_patterns(const struct queue *queue) {
    return queue->capture ? queue->capture->patterns : (struct text_list){0};
}

static bool next_pattern(struct listing_iterator *iterator, const struct listing_row *row,
                         struct item_position *position, struct cell *item) {
    (void)iterator;
    struct text_list patterns = captured_patterns(queue_of(row->port->owner));
    if (position->index >= patterns.count)
        return false;
    *item = cell_text(patterns.items[position->index++]);
    return true;
}

const struct listing_ops queue_listing = {queue_keys, step_queues, next_pattern, NULL};

struct cell queue_waiting_cell(struct queue *queue) {
    return disk_check(queue_disk(queue), &(struct fault){0}) ? (struct cell){0}
                                                             : cell_number(queue_read_stats(queue).waiting);
}

/* The jobs that have run for longest come first. */
static void write_running_jobs(struct buffer *out, struct queue *queue, size_t most, bool shows_captured) {
    struct container_builder jobs = {0};
    lock_scope(queue_lock(queue));
    uint64_t now = clock_now();
    for (struct list *link = queue->running.next; link != &queue->running && jobs.count < most;
         link = link->next) {
        const struct job *job = container_of(link, struct job, link);
        if (job->is_captured && !shows_captured)
            continue;
        struct buffer *row = builder_next(&jobs);
        write_map(row, 4);
        put_number(row, "id", job->id);
        put_number(row, "attempt", job->attempt);
        put_number(row, "worker", job->worker);
        put_number(row, "running_ms", (now - job->started) / MILLISECOND);
    }
    builder_write_array(out, &jobs);
}

static void write_patterns(struct buffer *out, struct text_list patterns) {
    write_array(out, patterns.count);
    for (size_t index = 0; index < patterns.count; index++)
        write_text(out, patterns.items[index]);
}

void describe_queue_state(struct container_builder *map, struct queue *queue, size_t most_jobs,
                          bool is_administrator) {
    struct listing_row row;
    struct fault fault;
    bool is_unavailable = disk_check(queue_disk(queue), &fault);
    read_queue(&row, queue);
    for (unsigned key = NAME + 1; key < CAPTURE; key++)
        listing_write_cell(builder_key(map, queue_keys[key].name),
                           is_unavailable && key != WORKERS ? (struct cell){0} : row.cells[key],
                           queue_keys[key].type);
    write_patterns(builder_key(map, "capture"), captured_patterns(queue));
    write_running_jobs(builder_key(map, "running_jobs"), queue, most_jobs, is_administrator);
    write_text(builder_key(map, "unavailable"), is_unavailable ? fault.text : NULL);
}
