#include "daemon/server/server.h"

#include "daemon/server/listener.h"
#include "daemon/server/shutdown.h"
#include "daemon/server/signals.h"
#include "daemon/server/systemd.h"
#include "daemon/service/settings/settings.h"
#include "daemon/sockets/driver.h"

#include <event2/thread.h>
#include <sys/param.h>

/* When each step of a stop is given up, from its start. Freeing the broker may take a second more, and the
 * whole stays within 5 s. */
#define READING_ENDS (500 * MILLISECOND)
#define WORKING_ENDS (1500 * MILLISECOND)
#define ISOLATES_END (3000 * MILLISECOND)
#define FLUSHING_ENDS (3500 * MILLISECOND)
#define LOOKOUT_ENDS (3750 * MILLISECOND)

/* How long a client that has just connected gets to send its request. It is within READING_ENDS. */
#define NEW_CLIENT_GRACE (400 * MILLISECOND)

#define STOP_POLL_INTERVAL (2 * MILLISECOND)
#define LONGEST_WATCHDOG_MICROSECONDS UINT64_C(3600000000) /* so that it fits in nanoseconds */

enum { WATCH_COUNT = 6 };

struct server {
    struct broker *broker;
    struct event_loop loop;
    struct event *watches[WATCH_COUNT];
    struct timer watchdog, stop_poll;
    uint64_t watchdog_interval;
    unsigned stop_signals;
};

static void on_alarm(evutil_socket_t unused, short what, void *server) {
    (void)unused, (void)what;
    timer_queue_run_due(&((struct server *)server)->broker->timers);
}

static void on_errands(evutil_socket_t unused, short what, void *server) {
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
    systemd_tell(SYSTEMD_RELOADING);
    settings_reload(server->loop.service, NULL, &(struct fault){0});
    systemd_tell(SYSTEMD_READY);
}

static void on_watchdog(struct timer *timer, uint64_t now) {
    struct server *server = container_of(timer, struct server, watchdog);
    systemd_tell(SYSTEMD_ALIVE);
    timer_arm(&server->broker->timers, timer, now + server->watchdog_interval);
}

/* Its only purpose is to end the loop's wait. */
static void on_stop_poll(struct timer *timer, uint64_t now) {
    struct server *server = container_of(timer, struct server, stop_poll);
    timer_arm(&server->broker->timers, timer, now + STOP_POLL_INTERVAL);
}

static bool open_loop(struct server *server) {
    /* Workers run connections too, and so add and remove events. */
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
    } rows[WATCH_COUNT] = {{server->broker->timers.descriptor, EV_READ, on_alarm},
                           {server->broker->scheduler.inline_task_descriptor, EV_READ, on_errands},
                           {sockets_descriptor(server->broker), EV_READ, on_sockets},
                           {SIGTERM, EV_SIGNAL, on_stop_signal},
                           {SIGINT, EV_SIGNAL, on_stop_signal},
                           {SIGHUP, EV_SIGNAL, on_reload_signal}};
    for (size_t index = 0; server->loop.base && index < WATCH_COUNT; index++) {
        server->watches[index] =
            event_new(server->loop.base, rows[index].source, (short)(rows[index].what | EV_PERSIST),
                      rows[index].callback, server);
        if (!server->watches[index] || event_add(server->watches[index], NULL))
            return false;
    }
    return server->loop.base;
}

static void close_loop(struct server *server) {
    timer_cancel(&server->broker->timers, &server->watchdog);
    timer_cancel(&server->broker->timers, &server->stop_poll);
    signals_ignore_stop(); /* libevent is about to put the former handlers back */
    for (size_t index = 0; index < WATCH_COUNT && server->watches[index]; index++)
        event_free(server->watches[index]);
    if (server->loop.base)
        event_base_free(server->loop.base);
    libevent_global_shutdown();
}

/* Callbacks only note what is ready. The connections run afterwards, so that what several of them post to
 * one client goes out in one write. */
static void turn_loop(struct server *server) {
    scheduler_enter_loop();
    event_base_loop(server->loop.base, EVLOOP_ONCE);
    scheduler_leave_loop(&server->broker->scheduler);
}

/* Turns the loop once, unless the step's time is up or a second signal has come. */
static bool wait_for_step(struct server *server, uint64_t deadline) {
    if (server->stop_signals > 1 || clock_now() >= deadline)
        return false;
    turn_loop(server);
    scheduler_enter_loop();
    return true;
}

/* With an inherited socket, a stop is usually half of a restart, which callers should only have to wait for.
 * One that connected just before the stop is no longer in the socket's backlog, and its request is still to
 * come. So this daemon has to take that request. */
static void wait_for_new_clients(struct server *server, const struct listener *listener) {
    while (listener->file.is_inherited && relaxed_load(&server->loop.connections) &&
           wait_for_step(server, listener->accepted_at + NEW_CLIENT_GRACE)) {
    }
}

static void stop_gracefully(struct server *server, const struct listener *listener) {
    struct shutdown stop;
    uint64_t began = clock_now();
    /* Handlers end on other threads, which tell the loop nothing. */
    timer_arm(&server->broker->timers, &server->stop_poll, began + STOP_POLL_INTERVAL);
    wait_for_new_clients(server, listener);
    shutdown_begin(&stop, server->broker);
    while (!shutdown_has_read_clients(&stop) && wait_for_step(server, began + READING_ENDS)) {
    }
    while (!shutdown_has_idle_isolates(&stop) && wait_for_step(server, began + WORKING_ENDS)) {
    }
    shutdown_stop_isolates(&stop, server->loop.service->supervisor);
    while (shutdown_has_isolates(&stop) && wait_for_step(server, began + ISOLATES_END)) {
    }
    shutdown_kill_isolates(&stop);
    while (!shutdown_disconnect_flushed_clients(&stop) && wait_for_step(server, began + FLUSHING_ENDS)) {
    }
    while (!sockets_are_flushed(server->broker) && wait_for_step(server, began + FLUSHING_ENDS)) {
    }
    shutdown_disconnect_clients(&stop);
    do
        turn_loop(server);
    /* acquire: pairs with each connection's end, after which it touches the loop no more. */
    while (atomic_load_explicit(&server->loop.connections, memory_order_acquire));
    shutdown_end(&stop);
    while (!ring_poller_deinit(&server->loop.poller) && clock_now() < began + LOOKOUT_ENDS)
        turn_loop(server);
}

static void serve(struct server *server, struct listener *listener) {
    ring_poller_init(&server->loop.poller, &server->broker->scheduler);
    supervisor_begin(server->loop.service->supervisor);
    server->watchdog_interval = MIN(systemd_watchdog_microseconds(), LONGEST_WATCHDOG_MICROSECONDS) * 1000;
    if (server->watchdog_interval)
        timer_arm(&server->broker->timers, &server->watchdog, clock_now() + server->watchdog_interval);
    systemd_tell(SYSTEMD_READY);
    signals_allow_reload();
    while (!server->stop_signals)
        turn_loop(server);
    systemd_tell(SYSTEMD_STOPPING);
    scheduler_enter_loop();
    listener_accept_the_last(listener);
    listener_close(listener);
    stop_gracefully(server, listener);
}

int server_run(struct service *service, struct fault *fault) {
    static struct server server;     /* outlives the call, for a worker that is stuck inside the poller */
    static struct listener listener; /* likewise, for the service's socket_path */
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
