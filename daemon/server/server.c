#include "daemon/server/server.h"

#include "daemon/host/clock_watch.h"
#include "daemon/queue/queue_table.h"
#include "daemon/server/listener.h"
#include "daemon/server/signals.h"
#include "daemon/server/systemd.h"
#include "daemon/service/settings/settings.h"
#include "daemon/service/supervisor/supervisor.h"
#include "daemon/sockets/driver.h"

#include <event2/thread.h>
#include <sys/param.h>
#include <unistd.h>

/* With a socket from systemd, a stop is usually part of a restart, which should only delay clients. A client
 * that was accepted just before the stop has left the backlog, so the next daemon cannot serve it. This
 * daemon therefore waits this long for that client's request. */
#define NEW_CLIENT_GRACE (400 * MILLISECOND)

#define MAX_WATCHDOG_MICROSECONDS UINT64_C(3600000000) /* so that it fits in nanoseconds */

enum { EVENT_COUNT = 7 };

struct server {
    struct broker *broker;
    struct event_loop loop;
    struct event *events[EVENT_COUNT];
    int clock_watch; /* a descriptor, or -1 */
    struct timer watchdog;
    uint64_t watchdog_interval;
    unsigned stop_signals;
};

static void on_timers(evutil_socket_t unused, short what, void *server) {
    (void)unused, (void)what;
    turn_begin(TURN_OF_TIMERS);
    timer_queue_run_due(&((struct server *)server)->broker->timers);
    turn_begin(TURN_NONE);
}

static void on_inline_tasks(evutil_socket_t unused, short what, void *server) {
    (void)unused, (void)what;
    scheduler_collect_inline_tasks(&((struct server *)server)->broker->scheduler);
}

static void on_sockets(evutil_socket_t unused, short what, void *server) {
    (void)unused, (void)what;
    sockets_poll(((struct server *)server)->broker);
}

static void on_clock_set(evutil_socket_t descriptor, short what, void *server) {
    (void)what;
    clock_watch_reset(descriptor);
    queues_on_clock_set(((struct server *)server)->broker);
}

static void on_stop_signal(evutil_socket_t unused, short what, void *server) {
    (void)unused, (void)what;
    ((struct server *)server)->stop_signals++;
}

static void on_reload_signal(evutil_socket_t unused, short what, void *argument) {
    (void)unused, (void)what;
    struct server *server = argument;
    if (server->stop_signals)
        return;
    systemd_notify(SYSTEMD_RELOADING);
    settings_reload(server->loop.service, NULL, &(struct fault){0});
    systemd_notify(SYSTEMD_READY);
}

static void on_watchdog(struct timer *timer, uint64_t now) {
    struct server *server = container_of(timer, struct server, watchdog);
    systemd_notify(SYSTEMD_WATCHDOG);
    timer_arm(&server->broker->timers, timer, now + server->watchdog_interval);
}

static bool open_loop(struct server *server) {
    if ((server->clock_watch = clock_watch_open()) < 0)
        return false;
    /* libevent needs its locks, since workers run connections too, and so add and remove events. */
    struct event_config *config = evthread_use_pthreads() ? NULL : event_config_new();
    if (!config)
        return false;
    event_config_require_features(config, EV_FEATURE_ET);
    event_config_set_flag(config, EVENT_BASE_FLAG_IGNORE_ENV);
    server->loop.base = event_base_new_with_config(config);
    event_config_free(config);
    const struct {
        int source;
        short what;
        event_callback_fn callback;
    } rows[EVENT_COUNT] = {{server->broker->timers.descriptor, EV_READ, on_timers},
                           {server->broker->scheduler.inline_task_descriptor, EV_READ, on_inline_tasks},
                           {sockets_descriptor(server->broker), EV_READ, on_sockets},
                           {server->clock_watch, EV_READ, on_clock_set},
                           {SIGTERM, EV_SIGNAL, on_stop_signal},
                           {SIGINT, EV_SIGNAL, on_stop_signal},
                           {SIGHUP, EV_SIGNAL, on_reload_signal}};
    for (size_t index = 0; server->loop.base && index < EVENT_COUNT; index++) {
        server->events[index] =
            event_new(server->loop.base, rows[index].source, (short)(rows[index].what | EV_PERSIST),
                      rows[index].callback, server);
        if (!server->events[index] || event_add(server->events[index], NULL))
            return false;
    }
    return server->loop.base;
}

static void close_loop(struct server *server) {
    timer_cancel(&server->broker->timers, &server->watchdog);
    signals_ignore_stop(); /* libevent is about to put the former handlers back */
    for (size_t index = 0; index < EVENT_COUNT && server->events[index]; index++)
        event_free(server->events[index]);
    if (server->loop.base)
        event_base_free(server->loop.base);
    if (server->clock_watch >= 0)
        close(server->clock_watch);
    libevent_global_shutdown();
}

static struct exit_deadlines serve(struct server *server, struct listener *listener) {
    ring_poller_init(&server->loop.poller, &server->broker->scheduler);
    supervisor_begin(server->loop.service->supervisor);
    server->watchdog_interval = MIN(systemd_watchdog_microseconds(), MAX_WATCHDOG_MICROSECONDS) * 1000;
    if (server->watchdog_interval)
        timer_arm(&server->broker->timers, &server->watchdog, clock_now() + server->watchdog_interval);
    systemd_notify(SYSTEMD_READY);
    signals_allow_reload();
    while (!server->stop_signals)
        event_loop_run_once(&server->loop);
    systemd_notify_stopping(server->broker->limits.stop_timeout);
    scheduler_enter_loop();
    listener_accept_backlog(listener);
    listener_close(listener);
    return shutdown_run(&server->loop, &server->stop_signals,
                        listener->file.is_inherited ? listener->accepted_at + NEW_CLIENT_GRACE : 0);
}

int server_run(struct service *service, struct exit_deadlines *deadlines, struct fault *fault) {
    static struct server server;     /* static, since a stuck worker may still be in the ring poller */
    static struct listener listener; /* static, since the service's socket_path points into it */
    server = (struct server){
        .broker = service->broker, .loop.service = service, .watchdog.on_expiry = on_watchdog};
    int error = open_loop(&server) ? listener_open(&listener, &server.loop, fault)
                                   : fault_set(fault, ISO_E_LIMIT, "cannot set up the event loop: %m");
    if (!error) {
        service->socket_path = listener.file.address.sun_path;
        service->listener = &listener;
        service->restore_socket = listener_restore;
        *deadlines = serve(&server, &listener);
    }
    close_loop(&server);
    return error;
}
