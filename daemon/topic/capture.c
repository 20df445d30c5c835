#include "daemon/topic/capture.h"

#include <stdlib.h>

struct capture_pattern {
    struct pattern_entry entry;
    struct capture *capture;
};

static void free_patterns(struct exchange *exchange, struct capture_pattern *patterns, size_t count) {
    for (size_t index = 0; index < count; index++)
        pattern_index_remove(&exchange->captures, &patterns[index].entry);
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
        if (!pattern_index_add(&exchange->captures, &added[index].entry, patterns->items[index])) {
            free_patterns(exchange, added, index);
            return false;
        }
    }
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
