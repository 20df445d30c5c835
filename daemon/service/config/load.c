/* config_load: reads the main file, and then the files in conf.d in the order of their names. */
#include "daemon/host/cgroup.h"
#include "daemon/sched/scheduler.h"
#include "daemon/service/config/after.h"
#include "daemon/service/config/keys.h"
#include "daemon/service/config/queues.h"

#include <dirent.h>
#include <errno.h>
#include <fnmatch.h>
#include <limits.h>
#include <search.h>
#include <stdio.h>
#include <stdlib.h>

static void load_file(struct config_loader *loader, const char *path) {
    loader->path = config_copy(loader, path);
    if (loader->error)
        return;
    struct config_file file;
    loader->error = config_file_read(&file, path, loader->fault);
    if (!loader->error)
        config_read_keys(&(struct config_field){
            .loader = loader, .json = file.tree, .span = (const struct json_span *)file.spans.data});
    config_file_deinit(&file);
    loader->config->file_count++;
}

/* Skips hidden files, since editors leave some behind, such as .#x.json. */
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
        loader->error = config_fail_to_read(folder, loader->fault);
    for (int index = 0; index < count; index++) {
        snprintf(path, sizeof path, "%s/%s", folder, entries[index]->d_name);
        load_file(loader, path);
        free(entries[index]);
    }
    free(entries);
}

int config_load(const char *path, enum config_phase phase, struct config **out, struct fault *fault) {
    struct config *config = malloc(sizeof *config);
    if (!config)
        return fault_no_memory(fault);
    *config = (struct config){.references = 1, .worker_idle_ms = DEFAULT_WORKER_IDLE_MS};
    limits_init(&config->limits);
    config->cpu_limit = cgroup_cpu_limit();
    config->entries = malloc(sizeof *config->entries);
    struct config_loader loader = {.config = config,
                                   .main_path = path,
                                   .phase = phase,
                                   .fault = fault,
                                   .error = config->entries ? 0 : fault_no_memory(fault)};
    if (path)
        load_file(&loader, path);
    if (path && !loader.error)
        load_drop_ins(&loader, path);
    config_order_entries(&loader);
    if (!loader.error)
        config_sort_queues(config);
    tdestroy(loader.seen_names, free);
    if (loader.error)
        config_release(config);
    else
        *out = config;
    return loader.error;
}
