#include "daemon/service/settings/settings.h"

#include "daemon/host/sandbox.h"
#include "daemon/service/access/access.h"
#include "daemon/service/cluster_ops.h"
#include "daemon/service/config/cluster.h"
#include "daemon/service/config/file.h"
#include "daemon/service/config/folders.h"
#include "daemon/service/settings/report.h"
#include "daemon/service/settings/time_zone.h"
#include "daemon/service/supervisor/supervisor.h"
#include "proto/socket_path.h"

#include <errno.h>
#include <inttypes.h>
#include <search.h>
#include <stdio.h>
#include <sys/param.h>
#include <unistd.h>

/* A reload may run on the loop, and Lua takes quadratic time to compile some texts. */
#define RELOAD_CHECK_TIME (100 * MILLISECOND)

static const char *socket_of(const struct flags *flags, const struct config *config) {
    return flags->socket ? flags->socket : config->socket ? config->socket : flags->default_socket;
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
    settings->first = config_retain(settings->config);
    config_log_warnings(settings->config);
    return 0;
}

void settings_deinit(struct settings *settings) {
    buffer_deinit(&settings->script_path);
    config_release(settings->config);
    config_release(settings->first);
}

/* The path is not shown, in case a secret stands where it should. */
static int check_cluster_files(const struct config_cluster *cluster, struct fault *fault) {
    const char *const files[][2] = {{"credentials", cluster->credentials},
                                    {"tls.ca", cluster->ca},
                                    {"tls.certificate", cluster->certificate},
                                    {"tls.key", cluster->key}};
    for (size_t index = 0; index < sizeof files / sizeof *files; index++)
        if (files[index][1] && access(files[index][1], R_OK))
            return fault_set(fault, ISO_E_INVALID, "cluster.%s: cannot read its file: %m%s", files[index][0],
                             sandbox_advise_on_code(files[index][1], errno).text);
    return 0;
}

static int compare_paths(const void *left, const void *right) {
    return strcmp(left, right);
}

static void keep_path(void *path) {
    (void)path;
}

struct checker {
    const struct launcher *const *launchers;
    uint64_t deadline; /* by clock_of_thread */
    void *paths;       /* a tree of those seen, since thousands of entries may share a file */
    bool has_given_up;
};

static int check_program(struct checker *checker, const char *path, struct fault *fault) {
    if (tfind(path, &checker->paths, compare_paths))
        return 0;
    if (!tsearch(path, &checker->paths, compare_paths))
        return fault_no_memory(fault);
    int descriptor = config_open_regular(path, fault);
    if (descriptor < 0)
        return descriptor;
    close(descriptor);
    const struct launcher *launcher = launcher_for(checker->launchers, path);
    int error = launcher->check ? launcher->check(path, checker->deadline, fault) : 0;
    if (error != ISO_E_TIMEOUT)
        return error;
    if (!checker->has_given_up)
        log_warning("the reload had no time to compile %s or later scripts; use isoportd --check", path);
    checker->has_given_up = true;
    return 0;
}

/* Passes over the entries that `supervisor`, if any, has already. */
static int check_isolates(const struct flags *flags, const struct config *config,
                          const struct launcher *const *launchers, struct supervisor *supervisor,
                          uint64_t deadline, struct fault *fault) {
    uint64_t message_size = limit_of(flags, config, LIMIT_INDEX_message_size);
    struct checker checker = {.launchers = launchers, .deadline = deadline};
    int error = 0;
    for (size_t index = 0; !error && index < config->isolate_count; index++) {
        const struct config_isolate *entry = &config->isolates[index];
        struct fault cause;
        if (supervisor && supervisor_has(supervisor, entry))
            continue;
        if (check_program(&checker, entry->path, &cause) ||
            (entry->grants && sandbox_refuse_private_tmp(&entry->grants->files, &cause)))
            error =
                fault_set(fault, cause.code, "%s: isolates.%s: %s", entry->origin, entry->name, cause.text);
        else if (entry->message.size > message_size)
            error = fault_set(
                fault, ISO_E_TOO_LARGE,
                "%s: isolates.%s.message: it takes %zu bytes, and the limit message_size is %" PRIu64,
                entry->origin, entry->name, entry->message.size, message_size);
    }
    tdestroy(checker.paths, keep_path);
    return error;
}

int settings_check(const struct settings *settings, const struct launcher *const *launchers,
                   struct fault *fault) {
    int error = check_isolates(settings->flags, settings->config, launchers, NULL, NEVER, fault);
    if (!error)
        error = check_cluster_files(&settings->config->cluster, fault);
    return error ? error : socket_address(&(struct sockaddr_un){0}, settings->socket_path, fault);
}

/* A configuration on its way into force. */
struct change {
    const struct service *service;
    struct config *config;
    struct buffer script_path;
    bool has_tuned;
    struct reload_report *report;
};

static int prepare(struct change *change, struct fault *fault) {
    const struct text_list *folders = &change->config->script_path;
    config_make_state_folders(change->config);
    for (size_t index = 0; index < folders->count; index++)
        buffer_append(&change->script_path, folders->items[index], strlen(folders->items[index]) + 1);
    return change->script_path.failed ? fault_no_memory(fault) : 0;
}

/* The limits, the workers and the script path. The registry may be held. */
static void tune_broker(struct change *change) {
    const struct flags *flags = change->service->settings->flags;
    const struct config *config = change->config;
    struct broker *broker = change->service->broker;
    if (change->has_tuned)
        return;
    change->has_tuned = true;
    for (size_t index = 0; index < LIMIT_COUNT; index++)
        relaxed_store(&broker->limits.all[index], limit_of(flags, config, index));
    scheduler_configure(&broker->scheduler, workers_of(flags, config), config->worker_idle_ms * MILLISECOND,
                        broker->limits.event_time * MILLISECOND);
    struct settings *settings = change->service->settings;
    lock_scope(&settings->script_path_lock);
    struct buffer before = settings->script_path;
    settings->script_path = change->script_path;
    change->script_path = before;
}

void settings_append_script_path(struct settings *settings, struct buffer *folders) {
    lock_scope(&settings->script_path_lock);
    buffer_append(folders, settings->script_path.data, settings->script_path.size);
}

int settings_start(const struct service *service, struct fault *fault) {
    struct change change = {.service = service, .config = service->settings->config};
    int error = prepare(&change, fault);
    if (!error) {
        tune_broker(&change);
        access_apply(service->access, change.config);
        error = supervisor_apply(service->supervisor, change.config, NULL, NULL, fault);
    }
    buffer_deinit(&change.script_path);
    return error;
}

static void on_entry_change(void *context, enum entry_change what, const char *name) {
    static const enum report_heading headings[] = {
        [ENTRY_ADDED] = RELOAD_ADDED, [ENTRY_REMOVED] = RELOAD_REMOVED, [ENTRY_CHANGED] = RELOAD_RESTARTED};
    struct change *change = context;
    /* The reload can no longer fail, and the isolates that it starts must find the new settings. */
    tune_broker(change);
    reload_report_add(change->report, headings[what], name);
}

static void report_settings(struct reload_report *report, const struct settings *settings,
                            const struct config *after) {
    const struct flags *flags = settings->flags;
    const struct config *before = settings->config;
    for (size_t index = 0; index < LIMIT_COUNT; index++) {
        char key[64];
        snprintf(key, sizeof key, "limits.%s", limit_keys[index]);
        if (limit_of(flags, before, index) != limit_of(flags, after, index))
            reload_report_add(report, RELOAD_CHANGED, key);
    }
    if (workers_of(flags, before) != workers_of(flags, after))
        reload_report_add(report, RELOAD_CHANGED, "workers.max");
    if (before->worker_idle_ms != after->worker_idle_ms)
        reload_report_add(report, RELOAD_CHANGED, "workers.idle");
    if (!text_list_equals(&before->script_path, &after->script_path))
        reload_report_add(report, RELOAD_CHANGED, "script_path");
    if (!config_rules_equal(before, after))
        reload_report_add(report, RELOAD_CHANGED, "access");
    if (strcmp(settings->socket_path, socket_of(flags, after)) != 0)
        reload_report_add(report, RELOAD_NEEDS_RESTART, "socket");
    if (settings->first->cluster.node && !text_list_equals(&before->cluster.exports, &after->cluster.exports))
        reload_report_add(report, RELOAD_CHANGED, "cluster.export");
    if (settings->first->cluster.node && !text_list_equals(&before->cluster.topics, &after->cluster.topics))
        reload_report_add(report, RELOAD_CHANGED, "cluster.topics");
    if (!config_cluster_connection_equals(&settings->first->cluster, &after->cluster))
        reload_report_add(report, RELOAD_NEEDS_RESTART, "cluster");
}

static int load_and_apply(const struct service *service, struct reload_report *report, struct fault *fault) {
    struct settings *settings = service->settings;
    struct change change = {.service = service, .report = report};
    int error = config_load(settings->flags->config_path, CONFIG_AT_RELOAD, &change.config, fault);
    if (!error)
        error = check_isolates(settings->flags, change.config, service->launchers, service->supervisor,
                               clock_of_thread() + RELOAD_CHECK_TIME, fault);
    if (!error)
        error = prepare(&change, fault);
    if (!error)
        error = supervisor_apply(service->supervisor, change.config, on_entry_change, &change, fault);
    if (!error) {
        tune_broker(&change);
        access_apply(service->access, change.config);
        if (service->cluster)
            service->cluster->apply(service->cluster, change.config);
        config_log_warnings(change.config);
        report_settings(report, settings, change.config);
        config_release(settings->config);
        settings->config = config_retain(change.config);
    }
    config_release(change.config);
    buffer_deinit(&change.script_path);
    return error;
}

int settings_reload(const struct service *service, struct buffer *out, struct fault *fault) {
    struct reload_report report = {0};
    lock_scope(&service->settings->lock);
    /* These follow the host, not the configuration, so a missing or broken one must not hold them up. */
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
        reload_report_log(&report, service->settings->flags->config_path);
    if (!error && out)
        reload_report_write(&report, out);
    reload_report_deinit(&report);
    return error;
}
