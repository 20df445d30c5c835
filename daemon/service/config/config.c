#include "daemon/service/config/config.h"

#include "daemon/base/lock.h"
#include "daemon/base/log.h"
#include "daemon/host/cgroup.h"
#include "daemon/sched/scheduler.h"
#include "daemon/service/config/keys.h"

#include <dirent.h>
#include <errno.h>
#include <fnmatch.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

static void load_file(struct config_loader *loader, const char *path) {
    loader->path = config_copy(loader, path);
    if (loader->error)
        return;
    struct config_file file;
    loader->error = config_file_read(&file, path, loader->fault);
    if (!loader->error)
        config_read_keys(&(struct node){
            .loader = loader, .value = file.tree, .span = (const struct json_span *)file.spans.data});
    config_file_deinit(&file);
    loader->config->file_count++;
}

/* Editors leave hidden files such as .#x.json behind. */
static int is_drop_in(const struct dirent *entry) {
    return fnmatch("*.json", entry->d_name, FNM_PERIOD) == 0;
}

static int compare_names(const struct dirent **a, const struct dirent **b) {
    return strcmp((*a)->d_name, (*b)->d_name);
}

static void load_drop_ins(struct config_loader *loader, const char *main_path) {
    char folder[PATH_MAX + sizeof "conf.d"], path[sizeof folder + NAME_MAX + 1];
    snprintf(folder, sizeof folder, "%.*sconf.d", (int)(strrchr(main_path, '/') + 1 - main_path), main_path);
    struct dirent **entries = NULL;
    int count = scandir(folder, &entries, is_drop_in, compare_names);
    if (count < 0 && errno != ENOENT)
        loader->error = config_refuse_path(folder, loader->fault);
    for (int index = 0; index < count; index++) {
        snprintf(path, sizeof path, "%s/%s", folder, entries[index]->d_name);
        load_file(loader, path);
        free(entries[index]);
    }
    free(entries);
}

int config_load(const char *path, enum config_occasion occasion, struct config **out, struct fault *fault) {
    struct config *config = malloc(sizeof *config);
    if (!config)
        return fault_no_memory(fault);
    *config = (struct config){.references = 1, .worker_idle_ms = DEFAULT_WORKER_IDLE_MS};
    limits_init(&config->limits);
    config->cpu_limit = cgroup_cpu_limit();
    config->isolates = malloc(sizeof *config->isolates);
    struct config_loader loader = {.config = config,
                                   .main_path = path,
                                   .occasion = occasion,
                                   .fault = fault,
                                   .error = config->isolates ? 0 : fault_no_memory(fault)};
    if (path)
        load_file(&loader, path);
    if (path && !loader.error)
        load_drop_ins(&loader, path);
    config_loader_deinit(&loader);
    if (loader.error)
        config_release(config);
    else
        *out = config;
    return loader.error;
}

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
    for (size_t index = 0; index < config->isolate_count; index++) {
        buffer_deinit(&config->isolates[index].message);
        grants_release(config->isolates[index].grants);
    }
    for (size_t index = 0; index < config->blocks.size / sizeof(void *); index++)
        free(((void **)config->blocks.data)[index]);
    buffer_deinit(&config->blocks);
    buffer_deinit(&config->warnings);
    free(config->isolates);
    free(config->rules);
    free(config);
}

static bool grants_equal(const struct grants *a, const struct grants *b) {
    static const struct grants none;
    a = a ? a : &none;
    b = b ? b : &none;
    return text_list_equals(&a->listen, &b->listen) && text_list_equals(&a->connect, &b->connect) &&
           text_list_equals(&a->files, &b->files) && text_list_equals(&a->moved_from, &b->moved_from) &&
           a->inspect == b->inspect && a->admin == b->admin;
}

bool config_isolate_equals(const struct config_isolate *a, const struct config_isolate *b) {
    return strcmp(a->name, b->name) == 0 && strcmp(a->path, b->path) == 0 &&
           a->message_digest == b->message_digest && a->restart == b->restart &&
           a->starts_on_demand == b->starts_on_demand && a->instances == b->instances &&
           text_list_equals(&a->provides, &b->provides) && a->memory == b->memory &&
           grants_equal(a->grants, b->grants);
}

static bool rule_equals(const struct config_rule *a, const struct config_rule *b) {
    return a->is_for_group == b->is_for_group && a->id == b->id && text_list_equals(&a->send, &b->send) &&
           text_list_equals(&a->own, &b->own) && text_list_equals(&a->subscribe, &b->subscribe) &&
           a->inspect == b->inspect && a->admin == b->admin;
}

bool config_rules_equal(const struct config *a, const struct config *b) {
    bool is_equal = a->rule_count == b->rule_count;
    for (size_t index = 0; is_equal && index < a->rule_count; index++)
        is_equal = rule_equals(&a->rules[index], &b->rules[index]);
    return is_equal;
}
