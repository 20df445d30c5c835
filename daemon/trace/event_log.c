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

void history_init(struct history *history) {
    *history = (struct history){.key = {random_bits(), random_bits()}};
    list_init(&history->all);
    for (enum shelf shelf = 0; shelf < SHELF_COUNT; shelf++)
        list_init(&history->shelves[shelf]);
}

static void drop_oldest(struct history *history, enum shelf shelf) {
    struct record *record = container_of(list_pop(&history->shelves[shelf]), struct record, shelf_link);
    history->counts[shelf]--;
    list_remove(&record->link);
    table_remove(&history->records, &record->entry);
    buffer_deinit(&record->bytes);
    free(record);
}

void history_deinit(struct history *history) {
    for (enum shelf shelf = 0; shelf < SHELF_COUNT; shelf++)
        while (history->counts[shelf])
            drop_oldest(history, shelf);
}

static enum shelf shelf_to_thin(const struct history *history) {
    enum shelf fullest = SHELF_EXITS;
    if (history->counts[SHELF_EXITS] <= EXITS_KEPT)
        for (enum shelf shelf = 0; shelf < SHELF_COUNT; shelf++)
            fullest = history->counts[shelf] > history->counts[fullest] ? shelf : fullest;
    return fullest;
}

static uint64_t hash_text(const struct history *history, const char *text) {
    return text ? siphash(history->key, text, strlen(text)) : 0;
}

/* Equal for repeats. A program that is run again and again is one sender, so ids do not count; but every
 * isolate that is killed or fails has a record of its own. */
static uint64_t likeness(const struct history *history, enum shelf shelf,
                         const struct occurrence *occurrence) {
    uint64_t parts[] = {shelf,
                        shelf == SHELF_KILLS || shelf == SHELF_FAILURES ? occurrence->to.identity.handler : 0,
                        occurrence->from.identity.uid,
                        occurrence->port,
                        occurrence->is_call,
                        occurrence->name_size ? siphash(history->key, occurrence->name, occurrence->name_size)
                                              : 0,
                        hash_text(history, occurrence->from.name),
                        hash_text(history, occurrence->to.name),
                        hash_text(history, occurrence->cause ? occurrence->cause : occurrence->reason)};
    return siphash(history->key, parts, sizeof parts);
}

static struct fields describe(struct buffer *out, const struct occurrence *occurrence, enum detail detail) {
    struct fields fields = {.out = out, .start = out->size};
    occurrence_write(&fields, occurrence, detail);
    return fields;
}

static struct record *record_new(const struct occurrence *occurrence, uint64_t now) {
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

void history_add(struct history *history, enum shelf shelf, const struct occurrence *occurrence) {
    uint64_t hash = likeness(history, shelf, occurrence);
    lock_scope(&history->lock);
    uint64_t now = clock_read(CLOCK_REALTIME);
    struct table_entry *entry = table_find(&history->records, hash);
    struct record *record = entry ? container_of(entry, struct record, entry) : record_new(occurrence, now);
    if (!record)
        return;
    if (!entry) {
        if (history->records.count == HISTORY_LIMIT)
            drop_oldest(history, shelf_to_thin(history));
        table_add(&history->records, &record->entry, hash);
        history->counts[shelf]++;
    }
    record->count++;
    record->time = now;
    list_move(&history->all, &record->link);
    list_move(&history->shelves[shelf], &record->shelf_link);
}

void history_write(struct history *history, struct buffer *out, bool is_for_administrator) {
    lock_scope(&history->lock);
    write_array(out, history->records.count);
    list_each (link, &history->all) {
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
