#include "daemon/net/server.h"

#include "daemon/net/drain.h"
#include "daemon/net/listener.h"
#include "daemon/net/sockets.h"
#include "daemon/net/systemd.h"
#include "daemon/service/settings.h"

#include <event2/thread.h>

/* When each step of a stop is given up, from its start. Freeing the broker may take a second more, and the
 * whole stays within 5 s. */
#define READING_ENDS (500 * MILLISECOND)
#define WORKING_ENDS (1500 * MILLISECOND)
#define ISOLATES_END (3000 * MILLISECOND)
#define FLUSHING_ENDS (3500 * MILLISECOND)
#define LOOKOUT_ENDS (3750 * MILLISECOND)

enum { STOP_POLL, WATCHDOG, WATCH_COUNT = 8 };
enum { STOP_POLL_MICROSECONDS = 2000, MICROSECONDS_PER_SECOND = 1000000 };

struct server {
    struct broker *broker;
    struct network network;
    struct event *watches[WATCH_COUNT];
    unsigned stop_signals;
};

static void on_alarm(evutil_socket_t unused, short what, void *server) {
    (void)unused, (void)what;
    alarms_ring_due(&((struct server *)server)->broker->alarms);
}

static void on_errands(evutil_socket_t unused, short what, void *server) {
    (void)unused, (void)what;
    pool_collect_errands(&((struct server *)server)->broker->pool);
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
    settings_reload_and_log(server->network.service);
    systemd_tell(SYSTEMD_READY);
}

static void on_watchdog(evutil_socket_t unused, short what, void *server) {
    (void)unused, (void)what, (void)server;
    systemd_tell(SYSTEMD_ALIVE);
}

static void on_stop_poll(evutil_socket_t unused, short what, void *server) {
    (void)unused, (void)what, (void)server;
}

static bool open_loop(struct server *server) {
    /* Workers run connections too, and so add and remove events. */
    struct event_config *config = evthread_use_pthreads() ? NULL : event_config_new();
    if (!config)
        return false;
    event_config_require_features(config, EV_FEATURE_ET);
    event_config_set_flag(config, EVENT_BASE_FLAG_IGNORE_ENV);
    server->network.base = event_base_new_with_config(config);
    event_config_free(config);
    const struct {
        int source;
        short what;
        event_callback_fn callback;
    } rows[WATCH_COUNT] = {[STOP_POLL] = {-1, 0, on_stop_poll},
                           [WATCHDOG] = {-1, 0, on_watchdog},
                           {server->broker->alarms.descriptor, EV_READ, on_alarm},
                           {server->broker->pool.errand_descriptor, EV_READ, on_errands},
                           {sockets_descriptor(server->broker), EV_READ, on_sockets},
                           {SIGTERM, EV_SIGNAL, on_stop_signal},
                           {SIGINT, EV_SIGNAL, on_stop_signal},
                           {SIGHUP, EV_SIGNAL, on_reload_signal}};
    for (size_t index = 0; server->network.base && index < WATCH_COUNT; index++) {
        server->watches[index] =
            event_new(server->network.base, rows[index].source, (short)(rows[index].what | EV_PERSIST),
                      rows[index].callback, server);
        if (!server->watches[index] || event_add(server->watches[index], NULL))
            return false;
    }
    return server->network.base;
}

static void close_loop(struct server *server) {
    for (size_t index = 0; index < WATCH_COUNT && server->watches[index]; index++)
        event_free(server->watches[index]);
    /* libevent has put the default back, and an impatient second signal would now change the exit status. */
    signal(SIGTERM, SIG_IGN);
    signal(SIGINT, SIG_IGN);
    signal(SIGHUP, SIG_IGN);
    if (server->network.base)
        event_base_free(server->network.base);
    libevent_global_shutdown();
}

/* Callbacks only note what is ready. The connections run afterwards, so that what several of them post to
 * one client goes out in one write. */
static void turn_loop(struct server *server) {
    pool_enter_loop();
    event_base_loop(server->network.base, EVLOOP_ONCE);
    pool_leave_loop(&server->broker->pool);
}

static void repeat(struct event *timer, uint64_t microseconds) {
    event_add(timer, &(struct timeval){(time_t)(microseconds / MICROSECONDS_PER_SECOND),
                                       (suseconds_t)(microseconds % MICROSECONDS_PER_SECOND)});
}

/* Turns the loop once, unless the step's time is up or a second signal has come. */
static bool wait_for_step(struct server *server, uint64_t deadline) {
    if (server->stop_signals > 1 || clock_now() >= deadline)
        return false;
    turn_loop(server);
    pool_enter_loop();
    return true;
}

static void stop(struct server *server) {
    struct drain drain;
    uint64_t began = clock_now();
    /* Handlers end on other threads, which tell the loop nothing. */
    repeat(server->watches[STOP_POLL], STOP_POLL_MICROSECONDS);
    drain_begin(&drain, server->broker);
    while (!drain_has_read_clients(&drain) && wait_for_step(server, began + READING_ENDS)) {
    }
    while (!drain_has_quiet_isolates(&drain) && wait_for_step(server, began + WORKING_ENDS)) {
    }
    drain_stop_isolates(&drain, server->network.service->supervisor);
    while (drain_has_isolates(&drain) && wait_for_step(server, began + ISOLATES_END)) {
    }
    drain_kill_isolates(&drain);
    while (!drain_dismiss_flushed_clients(&drain) && wait_for_step(server, began + FLUSHING_ENDS)) {
    }
    while (!sockets_are_flushed(server->broker) && wait_for_step(server, began + FLUSHING_ENDS)) {
    }
    drain_dismiss_clients(&drain);
    do
        turn_loop(server);
    /* acquire: pairs with each connection's end, after which it touches the loop no more. */
    while (atomic_load_explicit(&server->network.connections, memory_order_acquire));
    drain_end(&drain);
    while (!lookout_deinit(&server->network.lookout) && clock_now() < began + LOOKOUT_ENDS)
        turn_loop(server);
}

static void serve(struct server *server, struct listener *listener) {
    lookout_init(&server->network.lookout, &server->broker->pool);
    supervisor_begin(server->network.service->supervisor);
    uint64_t watchdog_interval = systemd_watchdog_microseconds();
    if (watchdog_interval)
        repeat(server->watches[WATCHDOG], watchdog_interval);
    systemd_tell(SYSTEMD_READY);
    while (!server->stop_signals)
        turn_loop(server);
    systemd_tell(SYSTEMD_STOPPING);
    pool_enter_loop();
    listener_accept_the_last(listener);
    listener_close(listener);
    stop(server);
}

int server_run(struct service *service, struct fault *fault) {
    static struct server server;     /* outlives the call, for a worker that is stuck inside the lookout */
    static struct listener listener; /* likewise, for the service's socket_path */
    server = (struct server){.broker = service->broker, .network.service = service};
    int error = open_loop(&server) ? listener_open(&listener, &server.network, fault)
                                   : fault_set(fault, ISO_E_LIMIT, "cannot set up the event loop: %m");
    if (!error) {
        service->socket_path = listener.file.address.sun_path;
        serve(&server, &listener);
    }
    close_loop(&server);
    return error;
}
