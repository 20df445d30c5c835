/* The main function of isoportd. It sets up each part of the daemon, runs the server, and frees the parts. */
#include "daemon/base/log_output.h"
#include "daemon/cluster/cluster.h"
#include "daemon/disk/disk.h"
#include "daemon/host/process.h"
#include "daemon/lua/launcher.h"
#include "daemon/native/launcher.h"
#include "daemon/options.h"
#include "daemon/queue/queue_table.h"
#include "daemon/saving/saver.h"
#include "daemon/server/listener.h"
#include "daemon/server/server.h"
#include "daemon/server/signals.h"
#include "daemon/server/systemd.h"
#include "daemon/service/access/access.h"
#include "daemon/service/broker_setup.h"
#include "daemon/service/settings/check.h"
#include "daemon/sockets/driver.h"
#include "daemon/store/store.h"
#include "daemon/topic/setup.h"
#include "proto/units.h"
#include "proto/utf8.h"

#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>
#include <unistd.h>

enum { EXIT_USAGE = 2 };

static const struct launcher *const launchers[] = {&module_launcher, &script_launcher};

static int fail(const struct fault *fault, int status) {
    log_error("%s: %s", error_name(fault->code), fault->text);
    log_output_flush(clock_now() + SECOND);
    return status;
}

static int fail_to_start(const struct fault *fault, int status) {
    fail(fault, status);
    listener_refuse_backlog();
    return status;
}

static void prepare_process(unsigned processors) {
#ifdef __GLIBC__
    /* Limit the arenas. Each worker that replaces a stuck worker would get a new one, which never shrinks. */
    mallopt(M_ARENA_MAX, (int)processors + 2);
#else
    (void)processors;
#endif
    /* The usual soft limit of 1,024 descriptors is far below the limit `clients`. */
    launch_raise_descriptor_limit();
}

static int check(const struct settings *settings, const struct system_unit *unit) {
    const char *path = settings->flags->config_path;
    const struct config *config = settings->config;
    struct fault fault;
    if (settings_check(settings, launchers, &fault) ||
        config_check_resources(config, settings->state_folder, unit, &fault))
        return fail(&fault, EXIT_FAILURE);
    log_output_flush(NEVER); /* its warnings */
    if (!*path)
        return puts("ok: the options are valid; without --config there is no file to check") == EOF;
    size_t isolates = config->entry_count - config->program_count;
    size_t rules = config->rule_count - config->external_rule_count;
    scoped_buffer shown = {0};
    utf8_escape(&shown, path, strlen(path), "");
    printf("ok: %.*s: %zu file%s, %zu isolate%s, %zu access rule%s", (int)shown.size,
           (const char *)shown.data, config->file_count, plural(config->file_count), isolates,
           plural(isolates), rules, plural(rules));
    if (config->queue_count)
        printf(", %zu queue%s", config->queue_count, plural(config->queue_count));
    if (config->program_count)
        printf(", %zu program%s", config->program_count, plural(config->program_count));
    return putchar('\n') == EOF;
}

/* A log that is slow gets up to a second, as far as the stop's deadline allows. */
static void flush_log(uint64_t deadline) {
    uint64_t now = clock_now();
    log_output_flush(MAX(MIN(deadline, now + SECOND), now + 50 * MILLISECOND));
}

static _Noreturn void exit_without_teardown(struct broker *broker, int status, uint64_t deadline) {
    stop_log_end_early(broker);
    scheduler_abandon(&broker->scheduler);
    flush_log(deadline);
    _exit(status);
}

/* Returns how long it has waited for the disk, which no deadline limits. */
static uint64_t close_state(struct service *service) {
    struct broker *broker = service->broker;
    uint64_t began = clock_now();
    if (!broker->disk)
        return 0;
    exchange_refuse_publishes(broker->exchange);
    if (service->saver)
        saver_stop(service->saver);
    if (disk_is_busy(broker->disk) || disk_is_in_use(broker->disk))
        systemd_begin_long_wait();
    stores_close(broker);
    queues_stop(broker);
    disk_close(broker->disk);
    systemd_end_long_wait();
    return clock_now() - began;
}

static int serve(struct settings *settings) {
    struct service service = {
        .socket_path = settings->socket_path, .launchers = launchers, .settings = settings};
    struct fault fault;
    prepare_process(settings->flags->default_workers);
    if (broker_new(&settings->config->limits, settings->flags->default_workers, &service.broker, &fault))
        return fail_to_start(&fault, EXIT_FAILURE);
    service.broker->service = &service;
    service.access = access_new(service.broker);
    service.supervisor = supervisor_new(&service);
    struct fs_scheduler *fs = service.broker->fs_scheduler = fs_scheduler_new();
    struct disk *disk = service.broker->disk = disk_new(settings->state_folder);
    int error = service.access && service.supervisor && fs && disk ? sockets_start(service.broker, &fault)
                                                                   : fault_no_memory(&fault);
    struct socket_driver *sockets = service.broker->socket_driver;
    if (!error)
        error = queues_start(service.broker, &fault);
    if (!error)
        error =
            (service.saver = saver_new(service.broker)) ? disk_open(disk, &fault) : fault_no_memory(&fault);
    if (!error)
        error = cluster_start(&service, &fault);
    if (!error)
        error = settings_start(&service, &fault);
    /* These deadlines stand only if the daemon cannot start. */
    struct exit_deadlines deadlines = {clock_now() + SECOND, clock_now() + 2 * SECOND};
    if (!error)
        error = server_run(&service, &deadlines, &fault);
    if (error && service.supervisor)
        supervisor_halt(service.supervisor);
    int status = error ? fail_to_start(&fault, EXIT_FAILURE) : EXIT_SUCCESS;
    bool has_cluster_stopped = cluster_stop(&service, deadlines.cluster);
    struct queue_table *queues = service.broker->queues;
    deadlines.workers += close_state(&service);
    if (!has_cluster_stopped || !process_threads_wait(deadlines.workers)) {
        scheduler_stop(&service.broker->scheduler, deadlines.workers);
        exit_without_teardown(service.broker, status,
                              deadlines.workers); /* that thread still uses the broker */
    }
    supervisor_free(service.supervisor);
    access_free(service.access);
    if (sockets)
        sockets_stop(service.broker);
    if (!broker_free(service.broker, deadlines.workers))
        exit_without_teardown(service.broker, status, deadlines.workers); /* a worker is still busy */
    sockets_free(sockets);
    free(fs);
    queues_free(queues);
    free(service.saver);
    disk_free(disk);
    cluster_free(&service);
    flush_log(deadlines.workers);
    return status;
}

static int load_and_check(const struct flags *flags) {
    struct system_unit unit;
    struct settings settings;
    struct fault fault;
    int status;
    if (system_unit_adopt(&unit, flags->config_path, &fault) || settings_init(&settings, flags, &fault)) {
        status = fail(&fault, EXIT_FAILURE);
    } else {
        status = check(&settings, &unit);
        settings_deinit(&settings);
    }
    buffer_deinit(&unit.properties);
    return status;
}

static int load_and_serve(const struct flags *flags) {
    struct settings settings;
    struct fault fault;
    if (settings_init(&settings, flags, &fault))
        return fail_to_start(&fault, EXIT_FAILURE);
    int status = serve(&settings);
    settings_deinit(&settings);
    return status;
}

int main(int count, char **arguments) {
    struct options options;
    struct fault fault;
    signals_init();
    if (options_parse(&options, count, arguments, &fault))
        return fail_to_start(&fault, EXIT_USAGE);
    return options.only_checks ? load_and_check(&options.flags) : load_and_serve(&options.flags);
}
