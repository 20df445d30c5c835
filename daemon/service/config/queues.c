#include "daemon/service/config/queues.h"

#include "daemon/actor/name.h"
#include "daemon/queue/queue_capture.h"
#include "proto/glob_match.h"
#include "proto/units.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>

/* Reads a quantity, or the one word that stands for `meaning`. `expected` describes the quantity. */
static void read_quantity_or_word(const struct config_field *field, const struct quantity *quantity,
                                  const char *expected, const char *word, uint64_t meaning, uint64_t *value) {
    if (!field_is_given(field))
        return;
    const char *text = cJSON_IsString(field->json) ? field_text(field) : NULL;
    if (text && strcmp(text, word) == 0) {
        *value = meaning;
    } else if (cJSON_IsNumber(field->json) ? *field->span->text != '-' : text && isdigit((uint8_t)*text)) {
        field_read_quantity(field, quantity, value);
    } else {
        char choices[80];
        snprintf(choices, sizeof choices, "%s, or \"%s\"", expected, word);
        field_fail_type(field, choices);
    }
}

/* Such a name is legal, but the queue would capture nothing of what its author meant. */
static void warn_of_foreign_wildcard(const struct config_field *item, const char *pattern) {
    for (const char *at = pattern; *at; at++)
        if (is_foreign_wildcard(pattern, at)) {
            field_warn(item, "the %c in \"%s\" is literal, since only * is a wildcard; you may mean * there",
                       *at, pattern);
            return;
        }
}

static const char *copy_capture_list(const struct config_field *field) {
    scoped_buffer list = {0};
    for (struct config_field item = field_first(field, cJSON_Array); field_is_given(&item);
         field_advance(&item)) {
        const char *pattern = field_text(&item);
        struct fault cause;
        if (pattern && capture_list_add(&list, pattern, strlen(pattern), &cause))
            field_fail(&item, "%s", cause.text);
        else if (pattern)
            warn_of_foreign_wildcard(&item, pattern);
    }
    return list.size ? config_copy(field->loader, capture_list_text(&list)) : "";
}

static void read_queue(const struct config_field *field, struct queue_spec *spec) {
    enum { ATTEMPTS, BACKOFF, TIMEOUT, ORDERED, MAX_SIZE, KEEP, CAPTURE, KEY_COUNT };
    static const char *const keys[] = {"attempts", "backoff", "timeout", "ordered",
                                       "max_size", "keep",    "capture", NULL};
    static const struct quantity attempts = {units_parse_count, 1, MOST_ATTEMPTS};
    static const struct quantity duration = {units_parse_duration, 0, LONGEST_QUEUE_TIME_MS};
    static const struct quantity size = {units_parse_size, 1, INT64_MAX};

    const char *name = field_key_as_name(field, "queue");
    struct config_field members[KEY_COUNT];
    field_read_members(field, keys, members);
    *spec = (struct queue_spec){.name = config_copy(field->loader, name), .settings = DEFAULT_QUEUE_SETTINGS};
    struct queue_settings *settings = &spec->settings;
    read_quantity_or_word(&members[ATTEMPTS], &attempts, "a whole number such as 5", "forever",
                          ATTEMPTS_FOREVER, &settings->attempts);
    field_read_quantity(&members[BACKOFF], &duration, &settings->backoff_ms);
    read_quantity_or_word(&members[TIMEOUT], &duration, "a duration such as \"30s\"", "off", 0,
                          &settings->timeout_ms);
    field_read_flag(&members[ORDERED], &settings->is_ordered);
    field_read_quantity(&members[MAX_SIZE], &size, &settings->max_size);
    field_read_quantity(&members[KEEP], &duration, &settings->keep_ms);
    spec->capture = copy_capture_list(&members[CAPTURE]);
}

void config_read_queues(const struct config_field *field, struct config *config) {
    config->queues = field_grow_array(field, config->queues, config->queue_count, sizeof *config->queues);
    for (struct config_field entry = field_first(field, cJSON_Object); field_is_given(&entry);
         field_advance(&entry))
        read_queue(&entry, &config->queues[config->queue_count++]);
}

static int compare_names(const void *left, const void *right) {
    return strcmp(((const struct queue_spec *)left)->name, ((const struct queue_spec *)right)->name);
}

void config_sort_queues(struct config *config) {
    if (config->queue_count)
        qsort(config->queues, config->queue_count, sizeof *config->queues, compare_names);
}

const struct queue_spec *config_find_queue(const struct config *config, const char *name) {
    if (!config->queue_count)
        return NULL;
    return bsearch(&(struct queue_spec){.name = name}, config->queues, config->queue_count,
                   sizeof *config->queues, compare_names);
}
