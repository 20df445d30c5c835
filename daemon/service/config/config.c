#include "daemon/service/config/config.h"

#include "daemon/actor/name.h"
#include "daemon/base/log.h"
#include "proto/glob_match.h"

#include <stdlib.h>

void config_log_warnings(const struct config *config) {
    const char *warnings = (const char *)config->warnings.data;
    for (size_t at = 0; at < config->warnings.size; at += strlen(warnings + at) + 1)
        log_warning("%s", warnings + at);
}

struct config *config_retain(struct config *config) {
    relaxed_add(&config->references, 1);
    return config;
}

void config_release(struct config *config) {
    if (!config || !reference_drop(&config->references))
        return;
    for (size_t index = 0; index < config->entry_count; index++) {
        buffer_deinit(&config->entries[index].message);
        grants_release(config->entries[index].grants);
    }
    for (size_t index = 0; index < config->allocations.size / sizeof(void *); index++)
        free(((void **)config->allocations.data)[index]);
    buffer_deinit(&config->allocations);
    buffer_deinit(&config->warnings);
    free(config->entries);
    free(config->queues);
    free(config->rules);
    free(config);
}

static int compare_name_to_entry(const void *name, const void *entry) {
    return strcmp(name, (*(struct config_entry *const *)entry)->name);
}

struct config_entry *config_find_entry(const struct config *config, const char *name) {
    struct config_entry **found = bsearch(name, config->by_name, config->entry_count,
                                          sizeof(struct config_entry *), compare_name_to_entry);
    return found ? *found : NULL;
}

static bool grants_equal(const struct grants *a, const struct grants *b) {
    static const struct grants none;
    a = a ? a : &none;
    b = b ? b : &none;
    return text_list_equals(&a->listen, &b->listen) && text_list_equals(&a->connect, &b->connect) &&
           text_list_equals(&a->files, &b->files) && text_list_equals(&a->moved_from, &b->moved_from) &&
           strcmp(a->store ? a->store : "", b->store ? b->store : "") == 0 && a->inspect == b->inspect &&
           a->admin == b->admin;
}

static bool calls_equal(const struct config_rule *a, const struct config_rule *b) {
    bool is_equal = a->call_count == b->call_count;
    for (size_t index = 0; is_equal && index < a->call_count; index++)
        is_equal = strcmp(a->calls[index].name, b->calls[index].name) == 0 &&
                   text_list_equals(&a->calls[index].methods, &b->calls[index].methods);
    return is_equal;
}

static bool rule_equals(const struct config_rule *a, const struct config_rule *b) {
    return a->is_for_group == b->is_for_group && a->id == b->id && text_list_equals(&a->send, &b->send) &&
           text_list_equals(&a->own, &b->own) && text_list_equals(&a->subscribe, &b->subscribe) &&
           calls_equal(a, b) && a->inspect == b->inspect && a->admin == b->admin;
}

static bool texts_equal(const char *a, const char *b) {
    return a && b ? strcmp(a, b) == 0 : a == b;
}

static bool isolates_equal(const struct config_entry *a, const struct config_entry *b) {
    return strcmp(a->path, b->path) == 0 && a->message_digest == b->message_digest &&
           a->memory == b->memory && grants_equal(a->grants, b->grants);
}

static bool programs_equal(const struct config_entry *a, const struct config_entry *b) {
    return text_list_equals(&a->command, &b->command) && texts_equal(a->folder, b->folder) &&
           a->has_user == b->has_user && rule_equals(&a->access, &b->access);
}

bool config_entry_equals(const struct config_entry *a, const struct config_entry *b) {
    return a->kind == b->kind && strcmp(a->name, b->name) == 0 && a->restart == b->restart &&
           a->starts_on_demand == b->starts_on_demand && a->instances == b->instances &&
           text_list_equals(&a->provides, &b->provides) &&
           (a->kind == CONFIG_ISOLATE ? isolates_equal(a, b) : programs_equal(a, b));
}

bool config_rules_equal(const struct config *a, const struct config *b) {
    bool is_equal = a->rule_count == b->rule_count;
    for (size_t index = 0; is_equal && index < a->rule_count; index++)
        is_equal = rule_equals(&a->rules[index], &b->rules[index]);
    return is_equal;
}

bool config_patterns_match(const struct text_list *patterns, const char *name, size_t size) {
    /* A text past NAME_LIMIT is not a name, and could be slow to match. */
    for (size_t index = 0; size <= NAME_LIMIT && index < patterns->count; index++)
        if (glob_match(patterns->items[index], name, size, GLOB_STAR_EXCLUDES_AT))
            return true;
    return false;
}
