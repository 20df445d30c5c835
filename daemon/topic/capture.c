#include "daemon/topic/capture.h"

#include "daemon/topic/misses.h"
#include "proto/units.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

struct capture_pattern {
    struct pattern_entry entry;
    struct capture *capture;
    struct list link; /* in the exchange's `capture_patterns` */
    char text[NAME_LIMIT + 1];
};

static void free_patterns(struct exchange *exchange, struct capture_pattern *patterns, size_t count) {
    for (size_t index = 0; index < count; index++) {
        pattern_index_remove(&exchange->captures, &patterns[index].entry);
        list_remove(&patterns[index].link);
    }
    free(patterns);
}

bool capture_set_patterns(struct exchange *exchange, struct capture *capture,
                          const struct text_list *patterns) {
    struct capture_pattern *added = patterns->count ? calloc(patterns->count, sizeof *added) : NULL;
    if (patterns->count && !added)
        return false;
    lock_scope(exchange_lock(exchange));
    for (size_t index = 0; index < patterns->count; index++) {
        added[index].capture = capture;
        if (pattern_index_add(&exchange->captures, &added[index].entry, patterns->items[index], NO_STAR_LIMIT,
                              &(struct fault){0})) {
            free_patterns(exchange, added, index);
            return false;
        }
        snprintf(added[index].text, sizeof added[index].text, "%s", patterns->items[index]);
        list_append(&exchange->capture_patterns, &added[index].link);
    }
    relaxed_store(&exchange->have_captures_changed, true);
    if (exchange->capture_watcher)
        actor_wake(exchange->capture_watcher);
    free_patterns(exchange, capture->patterns, capture->pattern_count);
    capture->patterns = added;
    capture->pattern_count = patterns->count;
    return true;
}

struct found {
    const struct pattern_index *index;
    struct capture *first;
};

static void add_found(struct pattern_entry *entry, void *context) {
    struct found *found = context;
    struct capture *capture = container_of(entry, struct capture_pattern, entry)->capture;
    if (capture->is_suspended || capture->last_search == found->index->searches)
        return;
    capture->last_search = found->index->searches;
    capture->next_found = found->first;
    found->first = capture;
}

struct capture *captures_find(struct exchange *exchange, const char *name, size_t size) {
    assert(lock_is_held(exchange_lock(exchange)));
    struct found found = {&exchange->captures, NULL};
    if (pattern_index_count(&exchange->captures))
        pattern_index_search(&exchange->captures, name, size, add_found, &found);
    return found.first;
}

/* Other nodes */

void captures_set_watcher(struct exchange *exchange, struct actor *watcher) {
    lock_scope(exchange_lock(exchange));
    exchange->capture_watcher = watcher;
}

void captures_list_patterns(struct exchange *exchange, void (*visit)(const char *pattern, void *context),
                            void *context) {
    lock_scope(exchange_lock(exchange));
    relaxed_store(&exchange->have_captures_changed, false);
    list_for_each (pattern, &exchange->capture_patterns, struct capture_pattern, link)
        visit(pattern->text, context);
}

void capture_report_loss(struct exchange *exchange, struct capture *capture, const char *name, size_t size,
                         uint64_t count, const char *cause) {
    struct broker *broker = exchange->actor.broker;
    misses_count(broker, count);
    log_rate_limited(&exchange->capture_log,
                     "the queue \"%s\" has not captured %" PRIu64
                     " message%s to \"%.*s\" from another node: %s",
                     capture->ops->queue_name(capture), count, plural(count), (int)size, name, cause);
}

void captures_report_refused(struct exchange *exchange, const char *name, size_t size, const char *cause) {
    lock_scope(exchange_lock(exchange));
    for (struct capture *capture = captures_find(exchange, name, size); capture;
         capture = capture->next_found)
        capture_report_loss(exchange, capture, name, size, 1, cause);
}

void captures_report_missed(struct exchange *exchange, const char *pattern, uint64_t count,
                            const char *cause) {
    lock_scope(exchange_lock(exchange));
    list_for_each (each, &exchange->capture_patterns, struct capture_pattern, link)
        if (!each->capture->is_suspended && strcmp(each->text, pattern) == 0)
            capture_report_loss(exchange, each->capture, pattern, strlen(pattern), count, cause);
}
