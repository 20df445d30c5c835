#include "daemon/service/settings/settings.h"

#include "daemon/disk/state_folder.h"
#include "daemon/host/sandbox.h"
#include "daemon/queue/configure.h"
#include "daemon/service/access/access.h"
#include "daemon/service/builder.h"
#include "daemon/service/cluster_ops.h"
#include "daemon/service/config/cluster.h"
#include "daemon/service/config/folders.h"
#include "daemon/service/config/queues.h"
#include "daemon/service/settings/check.h"
#include "daemon/service/settings/time_zone.h"
#include "proto/socket_path.h"

#include <stdio.h>
#include <sys/param.h>

/* Bounds a reload's compiling, since it may run on the event loop and Lua is quadratic on some texts. */
#define RELOAD_CHECK_TIME (100 * MILLISECOND)

static const char *socket_of(const struct flags *flags, const struct config *config) {
    return flags->socket ? flags->socket : config->socket ? config->socket : flags->default_socket;
}

static void find_state_folder(const struct flags *flags, const struct config *config,
                              char folder[static PATH_MAX]) {
    if (*flags->state || config->state)
        snprintf(folder, PATH_MAX, "%s", *flags->state ? flags->state : config->state);
    else
        state_folder_default(*flags->inherited_socket ? flags->inherited_socket : socket_of(flags, config),
                             folder);
}

static unsigned workers_of(const struct flags *flags, const struct config *config) {
    uint64_t chosen = flags->max_workers ? flags->max_workers : config->max_workers;
    return (unsigned)(chosen ? chosen : MIN(flags->default_workers, config->cpu_limit));
}

static uint64_t limit_of(const struct flags *flags, const struct config *config, size_t index) {
    return (flags->has_limit[index] ? &flags->limits : &config->limits)->all[index];
}

int settings_init(struct settings *settings, const struct flags *flags, struct fault *fault) {
    *settings = (struct settings){.flags = flags};
    lock_init(&settings->lock, LOCK_SETTINGS);
    lock_init(&settings->script_path_lock, LOCK_LEAF);
    int error = config_load(*flags->config_path ? flags->config_path : NULL, CONFIG_AT_START,
                            &settings->config, fault);
    if (error)
        return error;
    snprintf(settings->socket_path, sizeof settings->socket_path, "%s", socket_of(flags, settings->config));
    find_state_folder(flags, settings->config, settings->state_folder);
    settings->initial = config_retain(settings->config);
    config_log_warnings(settings->config);
    return 0;
}

void settings_deinit(struct settings *settings) {
    buffer_deinit(&settings->script_path);
    config_release(settings->config);
    config_release(settings->initial);
}

int settings_check(const struct settings *settings, const struct launcher *const *launchers,
                   struct fault *fault) {
    uint64_t message_size = limit_of(settings->flags, settings->config, LIMIT_INDEX_message_size);
    int error = config_check_entries(settings->config, message_size, launchers, NULL, NEVER, fault);
    if (!error)
        error = config_check_cluster_files(&settings->config->cluster, fault);
    return error ? error : socket_address(&(struct sockaddr_un){0}, settings->socket_path, fault);
}

enum report_heading {
    RELOAD_ADDED = ENTRY_ADDED,
    RELOAD_REMOVED = ENTRY_REMOVED,
    RELOAD_RESTARTED = ENTRY_CHANGED,
    RELOAD_CHANGED,
    RELOAD_NEEDS_RESTART,
    HEADING_COUNT
};

static const struct {
    const char *key, *phrase;
} headings[HEADING_COUNT] = {{"added", "added "},
                             {"removed", "removed "},
                             {"restarted", "restarted "},
                             {"changed", "changed "},
                             {"needs_restart", "the daemon needs a restart to change "}};

/* What a reload changed: under each heading, the names of isolates or of settings. */
struct reload_report {
    struct container_builder lists[HEADING_COUNT];
};

static void report_add(struct reload_report *report, enum report_heading heading, const char *name) {
    write_text(builder_next(&report->lists[heading]), name);
}

static void report_write(struct reload_report *report, struct buffer *out) {
    write_map(out, HEADING_COUNT);
    for (size_t heading = 0; heading < HEADING_COUNT; heading++) {
        write_text(out, headings[heading].key);
        builder_write_array(out, &report->lists[heading]);
    }
}

static void report_log(const struct reload_report *report, const char *path) {
    scoped_buffer line = {0};
    for (size_t heading = 0; heading < HEADING_COUNT; heading++) {
        line.failed |= report->lists[heading].bytes.failed;
        if (!report->lists[heading].bytes.size)
            continue;
        buffer_append_text(&line, line.size ? "; " : "");
        struct reader words = reader_of(report->lists[heading].bytes.data, report->lists[heading].bytes.size);
        struct token word;
        for (const char *before = headings[heading].phrase; reader_next(&words, &word); before = ", ") {
            buffer_append_text(&line, before);
            buffer_append(&line, word.bytes, word.size);
        }
    }
    if (line.failed)
        log_notice("reloaded %s: there is no memory to list the changes", path);
    else if (line.size)
        log_notice("reloaded %s: %.*s", path, (int)line.size, (const char *)line.data);
    else
        log_notice("reloaded %s: nothing changed", path);
}

/* A configuration that is being put into effect. */
struct config_update {
    struct apply_hooks hooks;
    const struct service *service;
    struct config *config;
    struct buffer script_path;
    struct reload_report *report;
};

static int prepare_update(struct config_update *update, struct fault *fault) {
    const struct text_list *folders = &update->config->script_path;
    config_make_files_folders(update->config, update->service->settings->state_folder);
    for (size_t index = 0; index < folders->count; index++)
        buffer_append(&update->script_path, folders->items[index], strlen(folders->items[index]) + 1);
    return update->script_path.failed ? fault_no_memory(fault) : 0;
}

/* Sets the limits, the workers and the script path. */
static void apply_to_broker(struct config_update *update) {
    const struct flags *flags = update->service->settings->flags;
    const struct config *config = update->config;
    struct broker *broker = update->service->broker;
    for (size_t index = 0; index < LIMIT_COUNT; index++)
        relaxed_store(&broker->limits.all[index], limit_of(flags, config, index));
    scheduler_configure(&broker->scheduler, workers_of(flags, config), config->worker_idle_ms * MILLISECOND,
                        broker->limits.event_time * MILLISECOND);
    struct settings *settings = update->service->settings;
    lock_scope(&settings->script_path_lock);
    struct buffer before = settings->script_path;
    settings->script_path = update->script_path;
    update->script_path = before;
}

/* The isolates that the update starts must find the new settings and queues. */
static int commit_update(struct apply_hooks *hooks, struct fault *fault) {
    struct config_update *update = container_of(hooks, struct config_update, hooks);
    const struct config *config = update->config;
    int error = queues_configure(update->service->broker, config->queues, config->queue_count, fault);
    if (!error)
        apply_to_broker(update);
    return error;
}

void settings_append_script_path(struct settings *settings, struct buffer *folders) {
    lock_scope(&settings->script_path_lock);
    buffer_append(folders, settings->script_path.data, settings->script_path.size);
}

int settings_start(const struct service *service, struct fault *fault) {
    struct config_update update = {
        .hooks.commit = commit_update, .service = service, .config = service->settings->config};
    const char *state_folder = service->settings->state_folder;
    if (sandbox_files_folder() && sandbox_is_private_tmp(state_folder))
        return fault_set(fault, ISO_E_DENIED, STATE_IN_PRIVATE_TMP, state_folder);
    int error = prepare_update(&update, fault);
    if (!error) {
        access_apply(service->access, update.config);
        error = supervisor_apply(service->supervisor, update.config, &update.hooks, fault);
    }
    buffer_deinit(&update.script_path);
    return error;
}

static void on_entry_change(struct apply_hooks *hooks, enum entry_change change, const char *name) {
    struct config_update *update = container_of(hooks, struct config_update, hooks);
    report_add(update->report, (enum report_heading)change, name);
}

/* A new `after` restarts nothing, so the supervisor does not report it. */
static void report_after(struct reload_report *report, const struct config *before,
                         const struct config *after) {
    for (size_t index = 0; index < after->entry_count; index++) {
        const struct config_entry *now = &after->entries[index], *old = config_find_entry(before, now->name);
        if (!old || text_list_equals(&old->after, &now->after))
            continue;
        char key[NAME_LIMIT + sizeof "isolates..after"];
        snprintf(key, sizeof key, "%s.%s.after", config_entry_key(now), now->name);
        report_add(report, RELOAD_CHANGED, key);
    }
}

static void report_queue(struct reload_report *report, enum report_heading heading, const char *name) {
    char key[NAME_LIMIT + sizeof "queues."];
    snprintf(key, sizeof key, "queues.%s", name);
    report_add(report, heading, key);
}

static void report_queues(struct reload_report *report, const struct config *before,
                          const struct config *after) {
    for (size_t index = 0; index < after->queue_count; index++) {
        const struct queue_spec *now = &after->queues[index], *old = config_find_queue(before, now->name);
        if (!old || !queue_settings_equal(&old->settings, &now->settings) ||
            strcmp(old->capture, now->capture) != 0)
            report_queue(report, old ? RELOAD_CHANGED : RELOAD_ADDED, now->name);
    }
    for (size_t index = 0; index < before->queue_count; index++)
        if (!config_find_queue(after, before->queues[index].name))
            report_queue(report, RELOAD_REMOVED, before->queues[index].name);
}

/* The default state folder follows the socket, which matters only once something is stored. */
static bool would_move_state(const struct service *service, const struct config *after) {
    const struct settings *settings = service->settings;
    char folder[PATH_MAX];
    find_state_folder(settings->flags, after, folder);
    return strcmp(settings->state_folder, folder) != 0 &&
           (after->state || settings->initial->state || disk_is_in_use(service->broker->disk));
}

static void report_settings(struct reload_report *report, const struct service *service,
                            const struct config *after) {
    const struct settings *settings = service->settings;
    const struct flags *flags = settings->flags;
    const struct config *before = settings->config;
    for (size_t index = 0; index < LIMIT_COUNT; index++) {
        char key[64];
        snprintf(key, sizeof key, "limits.%s", limit_keys[index]);
        if (limit_of(flags, before, index) != limit_of(flags, after, index))
            report_add(report, RELOAD_CHANGED, key);
    }
    report_after(report, before, after);
    report_queues(report, before, after);
    if (workers_of(flags, before) != workers_of(flags, after))
        report_add(report, RELOAD_CHANGED, "workers.max");
    if (before->worker_idle_ms != after->worker_idle_ms)
        report_add(report, RELOAD_CHANGED, "workers.idle");
    if (!text_list_equals(&before->script_path, &after->script_path))
        report_add(report, RELOAD_CHANGED, "script_path");
    if (!config_rules_equal(before, after))
        report_add(report, RELOAD_CHANGED, "access");
    if (strcmp(settings->socket_path, socket_of(flags, after)) != 0)
        report_add(report, RELOAD_NEEDS_RESTART, "socket");
    if (would_move_state(service, after))
        report_add(report, RELOAD_NEEDS_RESTART, "state");
    if (settings->initial->cluster.node &&
        !text_list_equals(&before->cluster.exports, &after->cluster.exports))
        report_add(report, RELOAD_CHANGED, "cluster.export");
    if (settings->initial->cluster.node && !text_list_equals(&before->cluster.topics, &after->cluster.topics))
        report_add(report, RELOAD_CHANGED, "cluster.topics");
    if (!config_cluster_connection_equals(&settings->initial->cluster, &after->cluster))
        report_add(report, RELOAD_NEEDS_RESTART, "cluster");
}

static int load_and_apply(const struct service *service, struct reload_report *report, struct fault *fault) {
    struct settings *settings = service->settings;
    struct config_update update = {
        .hooks = {commit_update, on_entry_change}, .service = service, .report = report};
    int error = config_load(settings->flags->config_path, CONFIG_AT_RELOAD, &update.config, fault);
    if (!error)
        error = config_check_entries(
            update.config, limit_of(settings->flags, update.config, LIMIT_INDEX_message_size),
            service->launchers, service->supervisor, clock_of_thread() + RELOAD_CHECK_TIME, fault);
    if (!error)
        error = prepare_update(&update, fault);
    if (!error)
        error = supervisor_apply(service->supervisor, update.config, &update.hooks, fault);
    if (!error) {
        access_apply(service->access, update.config);
        if (service->cluster)
            service->cluster->apply(service->cluster, update.config);
        config_log_warnings(update.config);
        report_settings(report, service, update.config);
        config_release(settings->config);
        settings->config = config_retain(update.config);
    }
    config_release(update.config);
    buffer_deinit(&update.script_path);
    return error;
}

int settings_reload(const struct service *service, struct buffer *out, struct fault *fault) {
    struct reload_report report = {0};
    lock_scope(&service->settings->lock);
    /* These two depend on the host, so they are done even if the configuration is missing or broken. */
    time_zone_reload();
    if (service->restore_socket)
        service->restore_socket(service->listener);
    if (!*service->settings->flags->config_path) {
        log_notice("checked the time zone and the socket file; there is no configuration to reload");
        return fault_set(
            fault, ISO_E_INVALID,
            "there is no configuration to reload: the daemon was started without --config, so it "
            "only checked the time zone and its socket file");
    }
    int error = load_and_apply(service, &report, fault);
    if (error)
        log_error("the reload failed, and the configuration is unchanged: %s", fault->text);
    else
        report_log(&report, service->settings->flags->config_path);
    if (!error && out)
        report_write(&report, out);
    for (size_t heading = 0; heading < HEADING_COUNT; heading++)
        buffer_deinit(&report.lists[heading].bytes);
    return error;
}
