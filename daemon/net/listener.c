#include "daemon/net/listener.h"

#include "daemon/net/connection.h"
#include "daemon/net/systemd.h"

#include <errno.h>
#include <sys/socket.h>

enum { ACCEPT_BATCH = 32, RETRY_MILLISECONDS = 50 };

/* Those who are knocking stay in the socket's backlog meanwhile. */
static void pause_accepting(struct listener *listener) {
    if (!listener->is_starved)
        log_bounded(&listener->network->service->broker->refusal_log,
                    "new clients must wait, for lack of descriptors or memory: %m");
    listener->is_starved = true;
    event_del(listener->acceptable);
    alarm_set(&listener->network->service->broker->alarms, &listener->retry,
              clock_now() + RETRY_MILLISECONDS * MILLISECOND);
}

static void on_retry(struct alarm *alarm, uint64_t now) {
    (void)now;
    struct listener *listener = container_of(alarm, struct listener, retry);
    if (event_add(listener->acceptable, NULL))
        pause_accepting(listener);
}

static void accept_some(struct listener *listener, int most) {
    for (int count = 0; count < most; count++) {
        int accepted = accept4(listener->file.socket, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
        if (accepted >= 0) {
            connection_start(listener->network, accepted);
            continue;
        }
        if (errno == EAGAIN)
            listener->is_starved = false;
        else
            pause_accepting(listener);
        return;
    }
}

static void on_acceptable(evutil_socket_t unused, short what, void *listener) {
    (void)unused, (void)what;
    accept_some(listener, ACCEPT_BATCH);
}

void listener_accept_the_last(struct listener *listener) {
    if (!listener->file.is_inherited)
        accept_some(listener, SOMAXCONN);
}

int listener_open(struct listener *listener, struct network *network, struct fault *fault) {
    *listener = (struct listener){.network = network, .retry.ring = on_retry};
    int inherited, error = systemd_take_socket(&inherited, fault);
    if (!error)
        error = inherited >= 0 ? socket_file_inherit(&listener->file, inherited, fault)
                               : socket_file_open(&listener->file, network->service->socket_path, fault);
    if (error)
        return error;
    listener->acceptable =
        event_new(network->base, listener->file.socket, EV_READ | EV_PERSIST, on_acceptable, listener);
    if (listener->acceptable && event_add(listener->acceptable, NULL) == 0)
        return 0;
    listener_close(listener);
    return fault_no_memory(fault);
}

void listener_close(struct listener *listener) {
    if (listener->acceptable)
        event_free(listener->acceptable);
    alarm_cancel(&listener->network->service->broker->alarms, &listener->retry);
    socket_file_close(&listener->file);
}
