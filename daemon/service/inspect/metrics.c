#include "daemon/service/inspect/metrics.h"

#include "daemon/service/supervisor/entry.h"
#include "daemon/service/supervisor/supervisor.h"
#include "proto/utf8.h"

#include <inttypes.h>
#include <stdio.h>

struct metric {
    const char *name, *help; /* a name that ends in _total is a counter's */
};

static void append_all(struct buffer *out, const char *const *texts) {
    while (*texts)
        buffer_append_text(out, *texts++);
}
#define APPEND(out, ...) append_all(out, (const char *const[]){__VA_ARGS__, NULL})

static void declare_as(struct buffer *out, struct metric metric, const char *type) {
    APPEND(out, "# HELP isoport_", metric.name, " ", metric.help, "\n# TYPE isoport_", metric.name, " ", type,
           "\n");
}

static void declare(struct buffer *out, struct metric metric) {
    declare_as(out, metric, strstr(metric.name, "_total") ? "counter" : "gauge");
}

struct numeral {
    char text[32];
};

/* Without a float, which a locale could misprint. */
static struct numeral seconds(uint64_t nanoseconds) {
    struct numeral numeral;
    int size = snprintf(numeral.text, sizeof numeral.text, "%" PRIu64 ".%09" PRIu64, nanoseconds / SECOND,
                        nanoseconds % SECOND);
    while (numeral.text[size - 1] == '0')
        size--;
    numeral.text[size - (numeral.text[size - 1] == '.')] = '\0';
    return numeral;
}

/* The format has no escape for most control characters, so they are first spelled out as in the log. */
static void append_label(struct buffer *out, const char *label, const char *value) {
    scoped_buffer shown = {0};
    utf8_escape(&shown, value, strlen(value), "");
    out->failed |= shown.failed;
    APPEND(out, "{", label, "=\"");
    for (size_t at = 0; at < shown.size; at++) {
        if (shown.data[at] == '"' || shown.data[at] == '\\')
            buffer_append_text(out, "\\");
        buffer_append(out, shown.data + at, 1);
    }
    buffer_append_text(out, "\"}");
}

/* `label` may be NULL. A metric of seconds is given nanoseconds. */
static void sample(struct buffer *out, const char *name, const char *label, const char *value,
                   uint64_t number) {
    struct numeral numeral = seconds(number);
    if (!strstr(name, "_seconds") || strstr(name, "_bucket") || strstr(name, "_count"))
        snprintf(numeral.text, sizeof numeral.text, "%" PRIu64, number);
    APPEND(out, "isoport_", name);
    if (label)
        append_label(out, label, value);
    APPEND(out, " ", numeral.text, "\n");
}

static void single(struct buffer *out, const char *name, const char *help, uint64_t number) {
    declare(out, (struct metric){name, help});
    sample(out, name, NULL, NULL, number);
}

static void write_calls(struct buffer *out, const uint64_t *meters) {
    declare(out, (struct metric){"calls_total", "Calls that have ended, by how."});
    for (int error = 0; error < OUTCOME_COUNT; error++)
        sample(out, "calls_total", "code", error_name(-error), meters[COUNTER_OUTCOME + error]);
    declare_as(out, (struct metric){"call_duration_seconds", "From a call to its end, by the kernel's tick."},
               "histogram");
    uint64_t count = 0;
    for (size_t bucket = 0; bucket < LATENCY_BUCKETS; bucket++) {
        struct numeral bound = seconds(latency_bounds[bucket]);
        count += meters[COUNTER_LATENCY + bucket];
        sample(out, "call_duration_seconds_bucket", "le",
               latency_bounds[bucket] == NEVER ? "+Inf" : bound.text, count);
    }
    sample(out, "call_duration_seconds_sum", NULL, NULL, meters[COUNTER_CALL_TIME]);
    sample(out, "call_duration_seconds_count", NULL, NULL, count);
}

static void write_traffic(struct buffer *out, struct broker *broker) {
    uint64_t meters[COUNTER_COUNT];
    counters_sum(meters);
    single(out, "messages_total", "Posts, calls and notices that were accepted.", meters[COUNTER_MESSAGES]);
    single(out, "message_bytes_total", "The size of those, as msgpack.", meters[COUNTER_BYTES]);
    /* The threads are not read at one instant, so a take can be seen without its post. */
    uint64_t queued = meters[COUNTER_MESSAGES] + meters[COUNTER_REQUEUED] - meters[COUNTER_DEQUEUED];
    single(out, "queued_messages", "Messages that wait in all mailboxes and names' queues.",
           queued > INT64_MAX ? 0 : queued);
    single(out, "dead_letters_total", "Accepted posts whose port closed first.",
           relaxed_load(&broker->dead_letters));
    single(out, "topic_misses_total", "Copies that a topic's member had no room for.",
           meters[COUNTER_TOPIC_MISSES]);
    declare(out, (struct metric){"refusals_total", "Refused messages, and denials of access."});
    for (int error = 1; error < OUTCOME_COUNT; error++)
        sample(out, "refusals_total", "code", error_name(-error), relaxed_load(&broker->refusals[error]));
    write_calls(out, meters);
}

static void write_workers(struct buffer *out, struct scheduler *scheduler) {
    lock_scope(&scheduler->lock);
    single(out, "workers", "Worker threads.", scheduler->worker_count);
    single(out, "workers_max", "The most workers that run at once.", scheduler->max_workers);
    single(out, "workers_stuck", "Workers that are stuck or blocked in an isolate.", scheduler->stuck_count);
}

enum figure { RUNNING, QUEUED, QUEUED_BYTES, MEMORY, RESTARTS, RECEIVED, SENT, CPU, FIGURE_COUNT };

static const struct metric of_isolates[FIGURE_COUNT] = {
    [RUNNING] = {"isolate_instances", "Instances of a configured isolate that are running."},
    [QUEUED] = {"isolate_queued_messages", "Messages that wait for it, or at the names that it provides."},
    [QUEUED_BYTES] = {"isolate_queued_bytes", "What its mailboxes and those names hold."},
    [MEMORY] = {"isolate_memory_bytes", "What its instances hold against their limit."},
    [RESTARTS] = {"isolate_restarts_total", "Its restarts."},
    [RECEIVED] = {"isolate_received_messages_total", "Messages that it has taken."},
    [SENT] = {"isolate_sent_messages_total", "Messages that it has sent."},
    [CPU] = {"isolate_cpu_seconds_total", "The time for which it has held a worker."},
};

struct row {
    const char *name;
    uint64_t figures[FIGURE_COUNT];
};

static void add_queue(struct row *row, struct actor *actor) {
    lock_scope(&actor->lock);
    row->figures[QUEUED] += actor->mailbox.queued;
    row->figures[QUEUED_BYTES] += actor->mailbox.used;
}

static struct row row_of(struct entry *entry, const struct restart_stats *stats) {
    struct isolate_counts counts = restart_stats_total(stats);
    struct row row = {stats->name,
                      {[RESTARTS] = stats->restarts,
                       [RECEIVED] = counts.received,
                       [SENT] = counts.sent,
                       [CPU] = counts.cpu_time}};
    instance_each (instance, entry) {
        struct isolate *head = instance->supervision.root;
        if (!head)
            continue;
        row.figures[RUNNING]++;
        row.figures[MEMORY] += relaxed_load(&head->memory);
        add_queue(&row, &head->actor);
    }
    for (size_t index = 0; index < entry->spec->provides.count; index++)
        if (entry->hubs[index])
            add_queue(&row, &entry->hubs[index]->actor);
    return row;
}

static void take_census(const struct service *service, struct buffer *out, struct buffer *rows) {
    struct broker *broker = service->broker;
    registry_scope(broker);
    single(out, "isolates", "Isolates that live.", broker->isolates.count);
    single(out, "clients", "Connected processes.", broker->clients.count);
    single(out, "ports", "Open ports.", broker->ports.count);
    single(out, "names", "Names that are held.", broker->names.held);
    list_each (link, &supervisor_roster(service->supervisor)->entries) {
        struct entry *entry = container_of(link, struct entry, link);
        struct restart_stats *stats =
            entry->is_retiring ? NULL : restart_stats_get(broker, &entry->roster->stats, entry->spec->name);
        if (stats)
            buffer_append(rows, (struct row[]){row_of(entry, stats)}, sizeof(struct row));
    }
    uint64_t restarts = 0;
    table_each (entry, &supervisor_roster(service->supervisor)->stats, 0)
        restarts += container_of(entry, struct restart_stats, entry)->restarts;
    single(out, "restarts_total", "Restarts of configured isolates.", restarts);
}

void metrics_write(const struct service *service, struct buffer *out) {
    struct broker *broker = service->broker;
    scoped_buffer rows = {0};
    write_traffic(out, broker);
    write_workers(out, &broker->scheduler);
    single(out, "memory_bytes", "All that the daemon accounts for.", relaxed_load(&broker->account.total));
    single(out, "memory_limit_bytes", "The limit memory.", broker->limits.memory);
    single(out, "uptime_seconds", "The time since the daemon started.", clock_now() - broker->started);
    take_census(service, out, &rows);
    out->failed |= rows.failed;
    for (enum figure figure = 0; figure < FIGURE_COUNT && rows.size; figure++) {
        declare(out, of_isolates[figure]);
        for (size_t index = 0; index < rows.size / sizeof(struct row); index++) {
            const struct row *row = (struct row *)(void *)rows.data + index;
            sample(out, of_isolates[figure].name, "isolate", row->name, row->figures[figure]);
        }
    }
}
