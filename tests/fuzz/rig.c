#include "tests/fuzz/rig.h"

#include "daemon/actor/descriptor.h"
#include "daemon/base/random.h"
#include "daemon/cluster/cluster.h"
#include "daemon/connection/connection_actor.h"
#include "daemon/isolate/control.h"
#include "daemon/isolate/spawn.h"
#include "daemon/lua/launcher.h"
#include "daemon/queue/queue_table.h"
#include "daemon/saving/saver.h"
#include "daemon/sched/worker.h"
#include "daemon/server/shutdown.h"
#include "daemon/service/access/access.h"
#include "daemon/service/broker_setup.h"
#include "daemon/service/supervisor/supervisor.h"
#include "daemon/store/store.h"
#include "daemon/topic/setup.h"
#include "proto/utf8.h"

#include <event2/thread.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#define PATIENCE (30 * SECOND)
#define LOG_PREFIX "isoportd: "

enum { GUEST = 47110, FIRST_ID_OF_START = 1000000 };

static const char config_format[] =
    "{\"limits\": {\"message_size\": 20000, \"mailbox_size\": 1500, \"ports\": 12, \"requests\": 12,"
    "              \"isolates\": 6, \"user_memory\": \"64KiB\", \"memory\": \"64MiB\"},"
    " \"isolates\": {\"echo\": {\"script\": \"echo.lua\", \"message\": \"echo\", \"start\": \"on_demand\"}},"
    " \"access\": [{\"user\": %d, \"send\": [\"echo\", \"open.*\", \"open.*@*\"], \"own\": [\"open.*\"],"
    "               \"subscribe\": [\"open.*\"], \"inspect\": true}]%s}";

static const char script[] =
    "local iso = require 'isoport'\n"
    "local name = ...\n"
    "if name == 'raise' then error(name) end\n"
    "if name == 'store' then return require 'isoport.store'.set('key', name) end\n"
    "local function flood(params)\n"
    "    for _ = 1, math.min(params.parts, 200) do iso.emit(params.part) end\n"
    "    return params.part\n"
    "end\n"
    "local methods = {flood = {params = {parts = 'integer', part = 'any'}, streams = true, handler = "
    "flood}}\n"
    "if name == 'service' then return iso.serve('open.service', {methods = methods}) end\n"
    "local port = iso.port(function(message)\n"
    "    if message == 'raise' then error(message) end\n"
    "    if message == 'print' then print(message) end\n"
    "    return message\n"
    "end)\n"
    "if type(name) == 'string' then iso.try_register(name, port) end\n"
    "iso.on_reload(function() return name end)\n";

/* In place of daemon/base/random.c. */

static _Atomic uint64_t next_id;

uint64_t random_id(void) {
    return next_id++;
}

uint64_t random_bits(void) {
    return UINT64_C(0x9e3779b97f4a7c15);
}

/* Between the daemon and the C library. */

static bool connects_guest;

int __real_getsockopt(int socket, int level, int option, void *value, socklen_t *size);
ssize_t __real_write(int descriptor, const void *bytes, size_t size);

int __wrap_getsockopt(int socket, int level, int option, void *value, socklen_t *size) {
    int result = __real_getsockopt(socket, level, option, value, size);
    if (level == SOL_SOCKET && option == SO_PEERCRED && connects_guest)
        ((struct ucred *)value)->uid = GUEST;
    return result;
}

static void check_log_line(const char *line, size_t size) {
    static const char leak[] = " accounted bytes were never given back";
    if (transcript)
        fwrite(line, size, 1, transcript);
    require(line[size - 1] == '\n');
    for (size_t at = 0, length; at < size - 1; at += length) {
        uint32_t code_point;
        length = utf8_decode(line + at, size - at, &code_point);
        require(length && (code_point == '\t' || !utf8_is_control(code_point)));
    }
    require(!memmem(line, size, leak, strlen(leak)));
}

ssize_t __wrap_write(int descriptor, const void *bytes, size_t size) {
    if (descriptor != STDERR_FILENO || size < strlen(LOG_PREFIX) ||
        memcmp(bytes, LOG_PREFIX, strlen(LOG_PREFIX)) != 0)
        return __real_write(descriptor, bytes, size);
    check_log_line(bytes, size);
    return (ssize_t)size;
}

/* An empty source stands for one that does not compile. */
static int launch_fixed(struct actor *parent, const struct isolate_code *code, struct spawn *spawn,
                        struct spawned *out, struct fault *fault) {
    static struct grants only_a_store = {.references = 1, .store = (char *)"kept"};
    const char *source = code->source && !code->source_size ? "?" : script;
    spawn->path = "/fixed.lua"; /* never opened, since the source is given and requires no file */
    spawn->grants = spawn->grants && spawn->grants->store ? &only_a_store : NULL;
    return script_launcher.launch(parent, &(struct isolate_code){spawn->path, source, strlen(source)}, spawn,
                                  out, fault);
}

static void find_open_descriptors(bool is_open[WATCHED_DESCRIPTORS]) {
    struct pollfd all[WATCHED_DESCRIPTORS];
    for (int index = 0; index < WATCHED_DESCRIPTORS; index++)
        all[index] = (struct pollfd){.fd = index};
    while (poll(all, WATCHED_DESCRIPTORS, 0) < 0) { /* libFuzzer's timer interrupts */
    }
    for (int index = 0; index < WATCHED_DESCRIPTORS; index++)
        is_open[index] = !(all[index].revents & POLLNVAL);
}

static void require_descriptors_closed(const struct rig *rig, uint64_t deadline) {
    for (; descriptors_count(); usleep(20)) /* other threads close them */
        require(clock_now() < deadline);
    bool is_open[WATCHED_DESCRIPTORS];
    find_open_descriptors(is_open);
    for (int index = 0; index < WATCHED_DESCRIPTORS; index++)
        require(rig->was_open[index] || !is_open[index]);
}

static void configure(struct rig *rig, const char *more_config) {
    char text[sizeof config_format + 512];
    int size = snprintf(text, sizeof text, config_format, GUEST, more_config);
    scratch_write("daemon.json", text, (size_t)size);
    snprintf(rig->flags.config_path, PATH_MAX, "%s", scratch_path("daemon.json"));
    snprintf(rig->flags.default_socket, PATH_MAX, "%s", scratch_path("unused.sock"));
    snprintf(rig->flags.state, PATH_MAX, "%s", scratch_path("state"));
    rig->flags.default_workers = 1;
    require(settings_init(&rig->settings, &rig->flags, &(struct fault){0}) == 0);
}

void rig_start(struct rig *rig, const char *more_config) {
    static const struct launcher fixed = {.runtime_name = "lua", .launch = launch_fixed};
    static const struct launcher *const launchers[] = {&fixed};
    struct service *service = &rig->service;
    struct fault fault;
    signal(SIGPIPE, SIG_IGN);
    require(evthread_use_pthreads() == 0);
    next_id = FIRST_ID_OF_START;
    *rig = (struct rig){0};
    find_open_descriptors(rig->was_open);
    configure(rig, more_config);
    *service = (struct service){
        .socket_path = rig->settings.socket_path, .launchers = launchers, .settings = &rig->settings};
    require(broker_new(&rig->settings.config->limits, 1, &service->broker, &fault) == 0);
    service->broker->service = service;
    service->access = access_new(service->broker);
    service->supervisor = supervisor_new(service);
    service->broker->disk = disk_new(rig->settings.state_folder);
    require(service->broker->disk && queues_start(service->broker, &fault) == 0);
    require((service->saver = saver_new(service->broker)) != NULL);
    require(disk_open(service->broker->disk, &fault) == 0);
    require(cluster_start(service, &fault) == 0 && settings_start(service, &fault) == 0);
    rig->loop.service = service;
    rig->loop.base = event_base_new();
    ring_poller_init(&rig->loop.poller, &service->broker->scheduler);
    supervisor_begin(service->supervisor);
    rig_settle(rig);
}

void rig_restart_ids(void) {
    next_id = 1;
}

int rig_connect(struct rig *rig, bool is_guest) {
    int ends[2];
    require(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, ends) == 0);
    connects_guest = is_guest;
    connection_start(&rig->loop, ends[0], false);
    return ends[1];
}

static bool is_idle(struct scheduler *scheduler) {
    lock_scope(&scheduler->lock);
    list_for_each (worker, &scheduler->workers, struct worker, link)
        if (worker->is_busy)
            return false;
    return !scheduler->queued && !scheduler->inline_tasks.first;
}

void rig_settle(struct rig *rig) {
    struct broker *broker = rig->service.broker;
    for (uint64_t deadline = clock_now() + PATIENCE;; usleep(20)) {
        scheduler_enter_loop();
        event_base_loop(rig->loop.base, EVLOOP_NONBLOCK);
        timer_queue_run_due(&broker->timers);
        scheduler_collect_inline_tasks(&broker->scheduler);
        scheduler_leave_loop(&broker->scheduler);
        /* The workers and the disk thread give each other work, so each is asked again after the other. */
        if (!disk_is_busy(broker->disk) && is_idle(&broker->scheduler) && !disk_is_busy(broker->disk) &&
            is_idle(&broker->scheduler))
            return;
        require(clock_now() < deadline);
    }
}

void rig_stop(struct rig *rig) {
    struct service *service = &rig->service;
    static const unsigned signal_count = 2; /* so that the stop waits for no timer */
    uint64_t deadline = clock_now() + PATIENCE;
    do {
        rig_settle(rig);
        require(clock_now() < deadline);
    } while (rig->loop.connection_count);
    supervisor_halt(service->supervisor);
    control_stop_all(service->broker);
    rig_settle(rig);
    shutdown_run(&rig->loop, &signal_count, 0);
    rig_settle(rig);
    event_base_free(rig->loop.base);
    require(cluster_stop(service, deadline));
    struct disk *disk = service->broker->disk;
    struct queue_table *queues = service->broker->queues;
    exchange_refuse_publishes(service->broker->exchange);
    saver_stop(service->saver);
    stores_close(service->broker);
    queues_stop(service->broker);
    disk_close(disk);
    supervisor_free(service->supervisor);
    access_free(service->access);
    require(broker_free(service->broker, deadline));
    queues_free(queues);
    free(service->saver);
    disk_free(disk);
    scratch_remove("state");
    cluster_free(service);
    settings_deinit(&rig->settings);
    require_descriptors_closed(rig, deadline);
}
