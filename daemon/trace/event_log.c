#include "daemon/trace/event_log.h"

#include "daemon/base/random.h"
#include "daemon/base/siphash.h"
#include "proto/writer.h"

#include <stdlib.h>

enum { EXITS_KEPT = 50 }; /* when there is no room for all */

struct record {
    struct table_entry entry;
    struct list link, shelf_link;
    uint64_t first_time, time, count;
    struct buffer bytes; /* the fields of the first of its kind, for the public and then in full */
    struct fields public, full;
};

void event_log_init(struct event_log *event_log) {
    *event_log = (struct event_log){.key = {random_bits(), random_bits()}};
    lock_init(&event_log->lock, LOCK_LEAF);
    list_init(&event_log->all);
    for (enum shelf shelf = 0; shelf < SHELF_COUNT; shelf++)
        list_init(&event_log->shelves[shelf]);
}

static void drop_oldest(struct event_log *event_log, enum shelf shelf) {
    struct record *record = container_of(list_pop(&event_log->shelves[shelf]), struct record, shelf_link);
    event_log->counts[shelf]--;
    list_remove(&record->link);
    table_remove(&event_log->records, &record->entry);
    buffer_deinit(&record->bytes);
    free(record);
}

void event_log_deinit(struct event_log *event_log) {
    for (enum shelf shelf = 0; shelf < SHELF_COUNT; shelf++)
        while (event_log->counts[shelf])
            drop_oldest(event_log, shelf);
}

static enum shelf shelf_to_thin(const struct event_log *event_log) {
    enum shelf fullest = SHELF_EXITS;
    if (event_log->counts[SHELF_EXITS] <= EXITS_KEPT)
        for (enum shelf shelf = 0; shelf < SHELF_COUNT; shelf++)
            fullest = event_log->counts[shelf] > event_log->counts[fullest] ? shelf : fullest;
    return fullest;
}

static uint64_t hash_text(const struct event_log *event_log, const char *text) {
    return text ? siphash(event_log->key, text, strlen(text)) : 0;
}

/* Equal for repeats. A program that is run again and again is one sender, so ids do not count; but every
 * isolate that is killed or fails has a record of its own. */
static uint64_t likeness(const struct event_log *event_log, enum shelf shelf,
                         const struct trace_event *occurrence) {
    uint64_t parts[] = {
        shelf,
        shelf == SHELF_KILLS || shelf == SHELF_FAILURES ? occurrence->to.identity.id : 0,
        occurrence->from.identity.uid,
        occurrence->port,
        occurrence->is_call,
        occurrence->name_size ? siphash(event_log->key, occurrence->name, occurrence->name_size) : 0,
        hash_text(event_log, occurrence->from.name),
        hash_text(event_log, occurrence->to.name),
        hash_text(event_log, occurrence->cause ? occurrence->cause : occurrence->reason)};
    return siphash(event_log->key, parts, sizeof parts);
}

static struct fields describe(struct buffer *out, const struct trace_event *occurrence, enum detail detail) {
    struct fields fields = {.out = out, .start = out->size};
    trace_event_write(&fields, occurrence, detail);
    return fields;
}

static struct record *record_new(const struct trace_event *occurrence, uint64_t now) {
    struct record *record = malloc(sizeof *record);
    if (!record)
        return NULL;
    *record = (struct record){.first_time = now};
    list_init(&record->link);
    list_init(&record->shelf_link);
    record->public = describe(&record->bytes, occurrence, DETAIL_PUBLIC);
    record->full = describe(&record->bytes, occurrence, DETAIL_EXCERPT);
    if (!record->bytes.failed)
        return record;
    buffer_deinit(&record->bytes);
    free(record);
    return NULL;
}

void event_log_add(struct event_log *event_log, enum shelf shelf, const struct trace_event *occurrence) {
    uint64_t hash = likeness(event_log, shelf, occurrence);
    lock_scope(&event_log->lock);
    uint64_t now = clock_read(CLOCK_REALTIME);
    struct table_entry *entry = table_find(&event_log->records, hash);
    struct record *record = entry ? container_of(entry, struct record, entry) : record_new(occurrence, now);
    if (!record)
        return;
    if (!entry) {
        if (event_log->records.count == HISTORY_LIMIT)
            drop_oldest(event_log, shelf_to_thin(event_log));
        table_add(&event_log->records, &record->entry, hash);
        event_log->counts[shelf]++;
    }
    record->count++;
    record->time = now;
    list_move(&event_log->all, &record->link);
    list_move(&event_log->shelves[shelf], &record->shelf_link);
}

void event_log_write(struct event_log *event_log, struct buffer *out, bool is_for_administrator) {
    lock_scope(&event_log->lock);
    write_array(out, event_log->records.count);
    list_each (link, &event_log->all) {
        const struct record *record = container_of(link, struct record, link);
        const struct fields *shown = is_for_administrator ? &record->full : &record->public;
        size_t end = is_for_administrator ? record->bytes.size : record->full.start;
        struct fields fields = fields_begin(out);
        fields_add_number(&fields, "time_ns", record->time);
        fields_add_number(&fields, "first_time_ns", record->first_time);
        fields_add_number(&fields, "count", record->count);
        buffer_append(out, record->bytes.data + shown->start, end - shown->start);
        fields.count += shown->count;
        fields_end(&fields);
    }
}
