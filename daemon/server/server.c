#include "daemon/server/server.h"

#include "daemon/server/listener.h"
#include "daemon/server/shutdown.h"
#include "daemon/server/signals.h"
#include "daemon/server/systemd.h"
#include "daemon/service/settings/settings.h"
#include "daemon/sockets/driver.h"

#include <event2/thread.h>
#include <sys/param.h>

/* The deadline of each step of a graceful stop, counted from the start of the stop. Freeing the broker may
 * take a second more, and the whole stop stays within 5 s. */
#define READ_DEADLINE (500 * MILLISECOND)
#define IDLE_DEADLINE (1500 * MILLISECOND)
#define ISOLATE_DEADLINE (3000 * MILLISECOND)
#define FLUSH_DEADLINE (3500 * MILLISECOND)
#define POLLER_DEADLINE (3750 * MILLISECOND)

/* How long a stop waits for the request of a client that has just connected. Less than READ_DEADLINE. */
#define NEW_CLIENT_GRACE (400 * MILLISECOND)

#define STOP_POLL_INTERVAL (2 * MILLISECOND)
#define MAX_WATCHDOG_MICROSECONDS UINT64_C(3600000000) /* so that it fits in nanoseconds */

enum { EVENT_COUNT = 6 };

struct server {
    struct broker *broker;
    struct event_loop loop;
    struct event *events[EVENT_COUNT];
    struct timer watchdog, stop_poll;
    uint64_t watchdog_interval;
    unsigned stop_signals;
};

static void on_timers(evutil_socket_t unused, short what, void *server) {
    (void)unused, (void)what;
    timer_queue_run_due(&((struct server *)server)->broker->timers);
}

static void on_inline_tasks(evutil_socket_t unused, short what, void *server) {
    (void)unused, (void)what;
    scheduler_collect_inline_tasks(&((struct server *)server)->broker->scheduler);
}

static void on_sockets(evutil_socket_t unused, short what, void *server) {
    (void)unused, (void)what;
    sockets_poll(((struct server *)server)->broker);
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

/* This timer only wakes the event loop, so that the stop checks its progress. */
static void on_stop_poll(struct timer *timer, uint64_t now) {
    struct server *server = container_of(timer, struct server, stop_poll);
    timer_arm(&server->broker->timers, timer, now + STOP_POLL_INTERVAL);
}

static bool open_loop(struct server *server) {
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
    timer_cancel(&server->broker->timers, &server->stop_poll);
    signals_ignore_stop(); /* libevent is about to put the former handlers back */
    for (size_t index = 0; index < EVENT_COUNT && server->events[index]; index++)
        event_free(server->events[index]);
    if (server->loop.base)
        event_base_free(server->loop.base);
    libevent_global_shutdown();
}

/* Waits for events once. The callbacks only schedule connections, which run in scheduler_leave_loop. So what
 * several connections post to one client goes out in one write. */
static void run_loop_once(struct server *server) {
    scheduler_enter_loop();
    event_base_loop(server->loop.base, EVLOOP_ONCE);
    scheduler_leave_loop(&server->broker->scheduler);
}

/* Runs the loop once. Returns false instead if the deadline has passed or a second stop signal has come. */
static bool run_loop_before(struct server *server, uint64_t deadline) {
    if (server->stop_signals > 1 || clock_now() >= deadline)
        return false;
    run_loop_once(server);
    scheduler_enter_loop();
    return true;
}

/* With a socket from systemd, a stop is usually part of a restart, which should only delay clients. A client
 * that was accepted just before the stop has left the backlog, so the next daemon cannot serve it. This
 * daemon therefore waits for that client's request. */
static void wait_for_new_clients(struct server *server, const struct listener *listener) {
    while (listener->file.is_inherited && relaxed_load(&server->loop.connection_count) &&
           run_loop_before(server, listener->accepted_at + NEW_CLIENT_GRACE)) {
    }
}

static void stop_gracefully(struct server *server, const struct listener *listener) {
    struct shutdown stop;
    uint64_t began = clock_now();
    /* The stop has to poll, since actors end on other threads, which do not wake the loop. */
    timer_arm(&server->broker->timers, &server->stop_poll, began + STOP_POLL_INTERVAL);
    wait_for_new_clients(server, listener);
    shutdown_begin(&stop, server->broker);
    while (!shutdown_has_read_clients(&stop) && run_loop_before(server, began + READ_DEADLINE)) {
    }
    while (!shutdown_has_idle_isolates(&stop) && run_loop_before(server, began + IDLE_DEADLINE)) {
    }
    shutdown_stop_isolates(&stop, server->loop.service->supervisor);
    while (shutdown_has_isolates(&stop) && run_loop_before(server, began + ISOLATE_DEADLINE)) {
    }
    shutdown_kill_isolates(&stop);
    while (!shutdown_disconnect_flushed_clients(&stop) && run_loop_before(server, began + FLUSH_DEADLINE)) {
    }
    while (!sockets_are_flushed(server->broker) && run_loop_before(server, began + FLUSH_DEADLINE)) {
    }
    shutdown_disconnect_clients(&stop);
    do
        run_loop_once(server);
    /* acquire: pairs with the release in close_and_destroy, which is a connection's last use of the loop. */
    while (atomic_load_explicit(&server->loop.connection_count, memory_order_acquire));
    shutdown_end(&stop);
    while (!ring_poller_deinit(&server->loop.poller) && clock_now() < began + POLLER_DEADLINE)
        run_loop_once(server);
}

static void serve(struct server *server, struct listener *listener) {
    ring_poller_init(&server->loop.poller, &server->broker->scheduler);
    supervisor_begin(server->loop.service->supervisor);
    server->watchdog_interval = MIN(systemd_watchdog_microseconds(), MAX_WATCHDOG_MICROSECONDS) * 1000;
    if (server->watchdog_interval)
        timer_arm(&server->broker->timers, &server->watchdog, clock_now() + server->watchdog_interval);
    systemd_notify(SYSTEMD_READY);
    signals_allow_reload();
    while (!server->stop_signals)
        run_loop_once(server);
    systemd_notify(SYSTEMD_STOPPING);
    scheduler_enter_loop();
    listener_accept_backlog(listener);
    listener_close(listener);
    stop_gracefully(server, listener);
}

int server_run(struct service *service, struct fault *fault) {
    static struct server server;     /* static, since a stuck worker may still be in the ring poller */
    static struct listener listener; /* static, since the service's socket_path points into it */
    server = (struct server){.broker = service->broker,
                             .loop.service = service,
                             .watchdog.on_expiry = on_watchdog,
                             .stop_poll.on_expiry = on_stop_poll};
    int error = open_loop(&server) ? listener_open(&listener, &server.loop, fault)
                                   : fault_set(fault, ISO_E_LIMIT, "cannot set up the event loop: %m");
    if (!error) {
        service->socket_path = listener.file.address.sun_path;
        service->listener = &listener;
        service->restore_socket = listener_restore;
        serve(&server, &listener);
    }
    close_loop(&server);
    return error;
}
