#include "daemon/trace/event_log.h"

#include "daemon/base/random.h"
#include "daemon/base/siphash.h"
#include "proto/writer.h"

#include <stdlib.h>

enum { EXITS_KEPT = 50 }; /* a full log drops ordinary exits first, down to this many */

struct logged_event {
    struct table_entry entry;
    struct list link, category_link;
    uint64_t first_time, time, count;
    bool is_private;
    struct buffer bytes; /* the fields of the first occurrence: those of `public`, then those of `full` */
    struct map_builder public, full;
};

void event_log_init(struct event_log *event_log) {
    *event_log = (struct event_log){.key = {random_bits(), random_bits()}};
    lock_init(&event_log->lock, LOCK_LEAF);
    list_init(&event_log->all);
    for (enum event_category category = 0; category < CATEGORY_COUNT; category++)
        list_init(&event_log->by_category[category]);
}

static void drop_oldest(struct event_log *event_log, enum event_category category) {
    struct logged_event *logged =
        container_of(list_pop(&event_log->by_category[category]), struct logged_event, category_link);
    event_log->counts[category]--;
    list_remove(&logged->link);
    table_remove(&event_log->records, &logged->entry);
    buffer_deinit(&logged->bytes);
    free(logged);
}

void event_log_deinit(struct event_log *event_log) {
    for (enum event_category category = 0; category < CATEGORY_COUNT; category++)
        while (event_log->counts[category])
            drop_oldest(event_log, category);
    assert(list_is_empty(&event_log->all) && !event_log->records.count);
}

static enum event_category category_to_evict(const struct event_log *event_log) {
    enum event_category fullest = CATEGORY_EXITS;
    if (event_log->counts[CATEGORY_EXITS] <= EXITS_KEPT)
        for (enum event_category category = 0; category < CATEGORY_COUNT; category++)
            fullest = event_log->counts[category] > event_log->counts[fullest] ? category : fullest;
    return fullest;
}

static uint64_t hash_text(const struct event_log *event_log, const char *text) {
    return text ? siphash(event_log->key, text, strlen(text)) : 0;
}

/* Events with the same hash count as repeats. Ids are left out, so that a program that is run many times is
 * one sender. But each isolate that is killed or fails is logged separately. */
static uint64_t repeat_hash(const struct event_log *event_log, enum event_category category,
                            const struct trace_event *event) {
    bool is_separate = category == CATEGORY_KILLS || category == CATEGORY_FAILURES;
    uint64_t parts[] = {category,
                        is_separate ? event->to.identity.id : 0,
                        event->from.identity.uid,
                        event->port,
                        event->is_call,
                        event->is_private,
                        event->name_size ? siphash(event_log->key, event->name, event->name_size) : 0,
                        event->method.size ? siphash(event_log->key, event->method.text, event->method.size)
                                           : 0,
                        hash_text(event_log, event->failure),
                        hash_text(event_log, event->from.name),
                        hash_text(event_log, event->to.name),
                        hash_text(event_log, event->cause ? event->cause : event->reason)};
    return siphash(event_log->key, parts, sizeof parts);
}

static struct map_builder describe(struct buffer *out, const struct trace_event *event,
                                   enum trace_detail detail) {
    struct map_builder map = {.out = out, .start = out->size};
    trace_event_write(&map, event, detail);
    return map;
}

static struct logged_event *logged_event_new(const struct trace_event *event, uint64_t now) {
    struct logged_event *logged = malloc(sizeof *logged);
    if (!logged)
        return NULL;
    *logged = (struct logged_event){.first_time = now, .is_private = event->is_private};
    list_init(&logged->link);
    list_init(&logged->category_link);
    logged->public = describe(&logged->bytes, event, DETAIL_PUBLIC);
    logged->full = describe(&logged->bytes, event, DETAIL_EXCERPT);
    if (!logged->bytes.failed)
        return logged;
    buffer_deinit(&logged->bytes);
    free(logged);
    return NULL;
}

void event_log_add(struct event_log *event_log, enum event_category category,
                   const struct trace_event *event) {
    uint64_t hash = repeat_hash(event_log, category, event);
    lock_scope(&event_log->lock);
    uint64_t now = clock_read(CLOCK_REALTIME);
    struct logged_event *logged = table_get(&event_log->records, hash, struct logged_event, entry);
    if (!logged) {
        if (!(logged = logged_event_new(event, now)))
            return;
        if (event_log->records.count == EVENT_LOG_LIMIT)
            drop_oldest(event_log, category_to_evict(event_log));
        table_add(&event_log->records, &logged->entry, hash);
        event_log->counts[category]++;
    }
    logged->count++;
    logged->time = now;
    list_move(&event_log->all, &logged->link);
    list_move(&event_log->by_category[category], &logged->category_link);
}

void event_log_write(struct event_log *event_log, struct buffer *out, bool is_for_administrator) {
    lock_scope(&event_log->lock);
    size_t count = 0;
    list_for_each (logged, &event_log->all, struct logged_event, link)
        count += is_for_administrator || !logged->is_private;
    write_array(out, count);
    list_for_each (logged, &event_log->all, struct logged_event, link) {
        if (logged->is_private && !is_for_administrator)
            continue;
        const struct map_builder *shown = is_for_administrator ? &logged->full : &logged->public;
        size_t end = is_for_administrator ? logged->bytes.size : logged->full.start;
        struct map_builder map = map_builder_begin(out);
        map_builder_add_number(&map, "time_ns", logged->time);
        map_builder_add_number(&map, "first_time_ns", logged->first_time);
        map_builder_add_number(&map, "count", logged->count);
        buffer_append(out, logged->bytes.data + shown->start, end - shown->start);
        map.count += shown->count;
        map_builder_end(&map);
    }
}
