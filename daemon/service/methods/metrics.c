/* The method `metrics`, which gives the daemon's counts in the text format of Prometheus. Its cost grows with
 * the number of queues and of configured isolates, and not with that of all isolates. */
#include "daemon/actor/descriptor.h"
#include "daemon/queue/queue.h"
#include "daemon/service/methods/methods.h"
#include "daemon/service/supervisor/entry.h"
#include "daemon/topic/exchange.h"
#include "proto/utf8.h"

#include <inttypes.h>
#include <stdio.h>

struct metric_info {
    const char *name, *help; /* a name that ends in _total makes the metric a counter */
};

static void append_all(struct buffer *out, const char *const *texts) {
    while (*texts)
        buffer_append_text(out, *texts++);
}
#define APPEND(out, ...) append_all(out, (const char *const[]){__VA_ARGS__, NULL})

static void declare_as(struct buffer *out, struct metric_info metric, const char *type) {
    APPEND(out, "# HELP isoport_", metric.name, " ", metric.help, "\n# TYPE isoport_", metric.name, " ", type,
           "\n");
}

static void declare(struct buffer *out, struct metric_info metric) {
    declare_as(out, metric, strstr(metric.name, "_total") ? "counter" : "gauge");
}

struct number_text {
    char text[32];
};

/* Uses no floating point, since a locale could change the decimal point. */
static struct number_text format_seconds(uint64_t nanoseconds) {
    struct number_text formatted;
    int size = snprintf(formatted.text, sizeof formatted.text, "%" PRIu64 ".%09" PRIu64, nanoseconds / SECOND,
                        nanoseconds % SECOND);
    while (formatted.text[size - 1] == '0')
        size--;
    formatted.text[size - (formatted.text[size - 1] == '.')] = '\0';
    return formatted;
}

/* The format has no escape for most control characters, so they are first spelled out as in the log. */
static void append_label(struct buffer *out, const char *before, const char *label, const char *value) {
    scoped_buffer escaped = {0};
    utf8_escape(&escaped, value, strlen(value), "");
    out->failed |= escaped.failed;
    APPEND(out, before, label, "=\"");
    for (size_t at = 0; at < escaped.size; at++) {
        if (escaped.data[at] == '"' || escaped.data[at] == '\\')
            buffer_append_text(out, "\\");
        buffer_append(out, escaped.data + at, 1);
    }
    buffer_append_text(out, "\"");
}

/* `labels` has each label and its value in turn, up to a NULL label. For a metric in seconds, `number` is in
 * nanoseconds. */
static void write_series(struct buffer *out, const char *name, const char *const *labels, uint64_t number) {
    struct number_text formatted = format_seconds(number);
    if (!strstr(name, "_seconds") || strstr(name, "_bucket") || strstr(name, "_count"))
        snprintf(formatted.text, sizeof formatted.text, "%" PRIu64, number);
    APPEND(out, "isoport_", name);
    for (const char *const *label = labels; *label; label += 2)
        append_label(out, label == labels ? "{" : ",", label[0], label[1]);
    APPEND(out, *labels ? "} " : " ", formatted.text, "\n");
}

/* `label` may be NULL. */
static void write_sample(struct buffer *out, const char *name, const char *label, const char *value,
                         uint64_t number) {
    write_series(out, name, (const char *const[]){label, value, NULL}, number);
}

static void write_metric(struct buffer *out, const char *name, const char *help, uint64_t number) {
    declare(out, (struct metric_info){name, help});
    write_sample(out, name, NULL, NULL, number);
}

static void write_calls(struct buffer *out, const uint64_t *counters) {
    declare(out, (struct metric_info){"calls_total", "Calls that have ended, by how."});
    for (int error = 0; error < OUTCOME_COUNT; error++)
        write_sample(out, "calls_total", "code", error_name(-error), counters[COUNTER_OUTCOME + error]);
    declare_as(out,
               (struct metric_info){"call_duration_seconds", "From a call to its end, by the kernel's tick."},
               "histogram");
    uint64_t count = 0;
    for (size_t bucket = 0; bucket < LATENCY_BUCKETS; bucket++) {
        struct number_text bound = format_seconds(latency_bounds[bucket]);
        count += counters[COUNTER_LATENCY + bucket];
        write_sample(out, "call_duration_seconds_bucket", "le",
                     latency_bounds[bucket] == NEVER ? "+Inf" : bound.text, count);
    }
    write_sample(out, "call_duration_seconds_sum", NULL, NULL, counters[COUNTER_CALL_TIME]);
    write_sample(out, "call_duration_seconds_count", NULL, NULL, count);
}

static void write_traffic(struct buffer *out, struct broker *broker) {
    uint64_t counters[COUNTER_COUNT];
    counters_sum(counters);
    write_metric(out, "messages_total", "Posts, calls and notices that were accepted.",
                 counters[COUNTER_MESSAGES]);
    write_metric(out, "message_bytes_total", "The size of those, as msgpack.", counters[COUNTER_BYTES]);
    /* The threads' counters are not read at one instant, so a dequeue can be seen without its enqueue. */
    uint64_t queued = counters[COUNTER_MESSAGES] + counters[COUNTER_REQUEUED] - counters[COUNTER_DEQUEUED];
    write_metric(out, "queued_messages", "Messages that wait in all mailboxes and names' queues.",
                 queued > INT64_MAX ? 0 : queued);
    write_metric(out, "posts_accepted_total", "Posts that were accepted, once for each mailbox.",
                 counters[COUNTER_POSTS_ACCEPTED]);
    write_metric(out, "posts_finished_total", "Accepted posts that their receivers have finished.",
                 counters[COUNTER_POSTS_FINISHED]);
    write_metric(out, "dead_letters_total", "Accepted posts that will never be finished.",
                 relaxed_load(&broker->dead_letters));
    write_metric(out, "topic_misses_total", "Copies that a topic's member had no room for.",
                 counters[COUNTER_TOPIC_MISSES]);
    write_metric(out, "retained_unread_total",
                 "Retained values that a subscriber left unread, and so finished.",
                 counters[COUNTER_UNREAD_VALUES]);
    declare(out, (struct metric_info){"refusals_total", "Refused messages, and denials of access."});
    for (int error = 1; error < OUTCOME_COUNT; error++)
        write_sample(out, "refusals_total", "code", error_name(-error),
                     relaxed_load(&broker->refusals[error]));
    write_calls(out, counters);
}

/* `code` may be NULL. */
static void write_method_sample(struct buffer *out, const char *name, const struct method_counts *counts,
                                const char *code, uint64_t number) {
    const char *const labels[] = {
        "name", counts->name.text, "method", counts->method.text, code ? "code" : NULL, code, NULL};
    write_series(out, name, labels, number);
}

/* An error has a series only once it has happened, and so has `others`, which is the last pair. */
static void write_methods(struct buffer *out, struct broker *broker) {
    const struct method_counts *newest = method_counts_newest(&broker->method_counts), *pair;
    if (!newest->next)
        return;
    declare(out, (struct metric_info){"method_calls_total", "Calls of a method that have ended, by how."});
    for (pair = newest; pair; pair = pair->next)
        for (int error = 0; error < OUTCOME_COUNT; error++)
            if (relaxed_load(&pair->calls[error]) || (!error && pair->next))
                write_method_sample(out, "method_calls_total", pair, error_name(-error),
                                    relaxed_load(&pair->calls[error]));
    declare(out, (struct metric_info){"method_call_seconds_total", "The time that those calls have taken."});
    for (pair = newest; pair; pair = pair->next)
        if (pair->next || relaxed_load(&pair->call_time))
            write_method_sample(out, "method_call_seconds_total", pair, NULL, relaxed_load(&pair->call_time));
    declare(out,
            (struct metric_info){"method_posts_total", "Posts to a method that have passed its interface."});
    for (pair = newest; pair; pair = pair->next)
        if (pair->next || relaxed_load(&pair->posts))
            write_method_sample(out, "method_posts_total", pair, NULL, relaxed_load(&pair->posts));
}

static void write_workers(struct buffer *out, struct scheduler *scheduler) {
    lock_scope(&scheduler->lock);
    write_metric(out, "workers", "Worker threads.", scheduler->worker_count);
    write_metric(out, "workers_max", "The most workers that run at once.", scheduler->max_workers);
    write_metric(out, "workers_stuck", "Workers that are stuck or blocked in an isolate.",
                 scheduler->stuck_count);
}

static void write_retained(struct buffer *out, struct exchange *exchange) {
    lock_acquire(exchange_lock(exchange));
    uint64_t count = exchange->retained.count, bytes = exchange->retained.bytes;
    lock_release(exchange_lock(exchange));
    write_metric(out, "retained_values", "Names that have a retained value.", count);
    write_metric(out, "retained_bytes", "The memory that the retained values take.", bytes);
}

enum isolate_metric {
    RUNNING,
    QUEUED,
    QUEUED_BYTES,
    MEMORY,
    RESTARTS,
    RECEIVED,
    SENT,
    CPU,
    ISOLATE_METRIC_COUNT
};

static const struct metric_info isolate_metrics[ISOLATE_METRIC_COUNT] = {
    [RUNNING] = {"isolate_instances", "Instances of a configured isolate that are running."},
    [QUEUED] = {"isolate_queued_messages", "Messages that wait for it, or at the names that it provides."},
    [QUEUED_BYTES] = {"isolate_queued_bytes", "What its mailboxes and those names hold."},
    [MEMORY] = {"isolate_memory_bytes", "What its instances hold against their limit."},
    [RESTARTS] = {"isolate_restarts_total", "Its restarts."},
    [RECEIVED] = {"isolate_received_messages_total", "Messages that it has taken."},
    [SENT] = {"isolate_sent_messages_total", "Messages that it has sent."},
    [CPU] = {"isolate_cpu_seconds_total", "The time for which it has held a worker."},
};

struct entry_metrics {
    const char *name;
    uint64_t values[ISOLATE_METRIC_COUNT];
};

static void add_backlog(struct entry_metrics *row, struct actor *actor) {
    if (actor_as_queue(actor)) {
        struct queue_stats stats = queue_read_stats(queue_of(actor));
        row->values[QUEUED] += stats.waiting;
        row->values[QUEUED_BYTES] += stats.bytes;
        return;
    }
    lock_scope(&actor->lock);
    row->values[QUEUED] += actor->mailbox.queued;
    row->values[QUEUED_BYTES] += actor->mailbox.used;
}

static struct entry_metrics measure_entry(struct supervisor_entry *entry, const struct restart_stats *stats) {
    struct isolate_counts counts = restart_stats_total(stats);
    struct entry_metrics row = {stats->name,
                                {[RESTARTS] = stats->restarts,
                                 [RECEIVED] = counts.received,
                                 [SENT] = counts.sent,
                                 [CPU] = counts.cpu_time}};
    instance_for_each (instance, entry) {
        struct isolate *root = instance->supervision.root;
        if (!root)
            continue;
        row.values[RUNNING]++;
        row.values[MEMORY] += relaxed_load(&root->memory);
        add_backlog(&row, &root->actor);
    }
    for (size_t index = 0; index < entry->spec->provides.count; index++)
        if (entry->hubs[index])
            add_backlog(&row, &entry->hubs[index]->actor);
    return row;
}

/* Writes the counts that need the registry, and appends a struct entry_metrics to `rows` for each entry. */
static void read_registry(const struct service *service, struct buffer *out, struct buffer *rows) {
    struct broker *broker = service->broker;
    registry_scope(broker);
    write_metric(out, "isolates", "Isolates that live.", broker->isolates.count);
    write_metric(out, "clients", "Connected processes.", broker->clients.count);
    write_metric(out, "ports", "Open ports.", broker->ports.count);
    write_metric(out, "names", "Names that are held.", broker->names.held);
    list_for_each (entry, &service->supervisor->entries, struct supervisor_entry, link) {
        struct restart_stats *stats =
            entry->is_removed || entry->spec->kind != CONFIG_ISOLATE
                ? NULL
                : restart_stats_get(broker, &entry->supervisor->stats, entry->spec->name);
        if (stats)
            buffer_append(rows, (struct entry_metrics[]){measure_entry(entry, stats)},
                          sizeof(struct entry_metrics));
    }
    uint64_t restarts = 0;
    table_for_each (stats, &service->supervisor->stats, struct restart_stats, entry)
        restarts += stats->restarts;
    write_metric(out, "restarts_total", "Restarts of configured isolates.", restarts);
}

static void write_disk(struct buffer *out, struct disk *disk) {
    struct disk_stats stats = disk_read_stats(disk);
    write_metric(out, "disk_usable", "0 while the state cannot be read, or its last commit has failed.",
                 stats.is_usable);
    write_metric(out, "disk_commits_total", "Transactions that were committed to the state.", stats.commits);
    write_metric(out, "disk_commit_seconds_total", "The time for writing and syncing transactions.",
                 stats.commit_time);
    write_metric(out, "disk_failures_total", "Batches of work that failed because of the state or its disk.",
                 stats.failures);
}

static const struct metric_info queue_metrics[] = {
    {"queue_waiting_jobs", "Jobs that wait for a worker, a delay or a retry."},
    {"queue_running_jobs", "Jobs that workers have."},
    {"queue_failed_jobs", "Jobs that have failed for good, and are kept."},
    {"queue_workers", "Ports that have joined the queue."},
    {"queue_bytes", "What its waiting, running and failed jobs take of max_size."},
    {"queue_max_bytes", "Its setting max_size."},
    {"queue_oldest_job_age_seconds", "The age of its oldest waiting or running job, or 0."},
    {"queue_enqueued_jobs_total", "Jobs that were stored."},
    {"queue_completed_jobs_total", "Jobs that workers have completed."},
    {"queue_failed_attempts_total", "Attempts that have failed or timed out."},
};

enum { QUEUE_METRIC_COUNT = sizeof queue_metrics / sizeof *queue_metrics };

struct queue_sample {
    struct name *name;                   /* retained */
    uint64_t values[QUEUE_METRIC_COUNT]; /* in the order of queue_metrics */
};

static void sample_queues(struct broker *broker, struct buffer *samples) {
    registry_scope(broker);
    table_for_each (queue, &broker->queues->queues, struct queue, entry) {
        if (!buffer_reserve(samples, sizeof(struct queue_sample)))
            return;
        struct queue_stats stats = queue_read_stats(queue);
        struct queue_sample sample = {name_retain(queue->hub.name),
                                      {stats.waiting, stats.running, stats.failed, stats.workers, stats.bytes,
                                       stats.settings.max_size, stats.oldest_ms * MILLISECOND,
                                       stats.totals.enqueued, stats.totals.completed,
                                       stats.totals.failed_attempts}};
        buffer_append(samples, &sample, sizeof sample);
    }
}

/* While the state cannot be read, the series are left out, since zeros would say that all work is done. */
static void write_queues(struct buffer *out, struct broker *broker) {
    scoped_buffer samples = {0};
    if (!disk_check(broker->disk, &(struct fault){0}))
        sample_queues(broker, &samples);
    out->failed |= samples.failed;
    const struct queue_sample *all = (void *)samples.data;
    size_t count = samples.size / sizeof *all;
    for (size_t metric = 0; metric < QUEUE_METRIC_COUNT && count; metric++) {
        declare(out, queue_metrics[metric]);
        for (size_t index = 0; index < count; index++)
            write_sample(out, queue_metrics[metric].name, "queue", all[index].name->text,
                         all[index].values[metric]);
    }
    for (size_t index = 0; index < count; index++)
        name_release(all[index].name);
}

static int metrics(struct invocation *invocation) {
    struct broker *broker = invocation->service->broker;
    scoped_buffer text = {0};
    scoped_buffer rows = {0};
    write_traffic(&text, broker);
    write_methods(&text, broker);
    write_retained(&text, broker->exchange);
    write_workers(&text, &broker->scheduler);
    write_metric(&text, "memory_bytes", "All that the daemon accounts for.",
                 relaxed_load(&broker->account.total));
    write_metric(&text, "memory_limit_bytes", "The limit memory.", broker->limits.memory);
    write_metric(&text, "descriptors", "File descriptors that the daemon holds for messages, or is closing.",
                 descriptors_count());
    write_metric(&text, "uptime_seconds", "The time since the daemon started.",
                 clock_now() - broker->started);
    read_registry(invocation->service, &text, &rows);
    for (enum isolate_metric metric = 0; metric < ISOLATE_METRIC_COUNT && rows.size; metric++) {
        declare(&text, isolate_metrics[metric]);
        for (size_t index = 0; index < rows.size / sizeof(struct entry_metrics); index++) {
            const struct entry_metrics *row = (struct entry_metrics *)(void *)rows.data + index;
            write_sample(&text, isolate_metrics[metric].name, "isolate", row->name, row->values[metric]);
        }
    }
    write_disk(&text, broker->disk);
    write_queues(&text, broker);
    if (text.failed || rows.failed)
        return fault_no_memory(invocation->fault);
    write_str(invocation->out, text.data, text.size);
    return 0;
}

const struct method metrics_methods[] = {
    {{"metrics", 0, 0}, metrics, NEED_INSPECT},
    {.invoke = NULL},
};
