#include "daemon/server/systemd.h"

#include "daemon/base/clock.h"

#include "config.h"

#include <stdio.h>
#include <sys/socket.h>
#include <sys/un.h>

void systemd_find_socket_path(char *path, size_t size) {
    struct sockaddr_un address = {0};
    int socket;
    if (!systemd_take_socket(&socket, &(struct fault){0}) && socket >= 0)
        getsockname(socket, (struct sockaddr *)&address, &(socklen_t){sizeof address - 1});
    snprintf(path, size, "%s", address.sun_path);
}

#ifdef HAVE_SYSTEMD

#include "daemon/base/thread.h"

#include <inttypes.h>
#include <semaphore.h>
#include <stdlib.h>
#include <string.h>
#include <systemd/sd-daemon.h>

int systemd_take_socket(int *socket, struct fault *fault) {
    int count = sd_listen_fds(0);
    *socket = -1;
    if (count < 0)
        return fault_set(fault, ISO_E_INVALID, "cannot take the socket that LISTEN_FDS announces: %s",
                         strerror(-count));
    if (count > 1)
        return fault_set(fault, ISO_E_INVALID,
                         "%d sockets were passed in; the socket unit must have one ListenStream=PATH", count);
    if (count && sd_is_socket_unix(SD_LISTEN_FDS_START, SOCK_STREAM, 1, NULL, 0) <= 0)
        return fault_set(fault, ISO_E_INVALID,
                         "what was passed in is not a listening Unix stream socket; the socket unit must "
                         "have ListenStream=PATH and Accept=no");
    if (count)
        *socket = SD_LISTEN_FDS_START;
    return 0;
}

uint64_t systemd_watchdog_microseconds(void) {
    uint64_t timeout;
    return sd_watchdog_enabled(0, &timeout) > 0 ? (timeout + 1) / 2 : 0;
}

void systemd_notify(enum systemd_state state) {
    static const char *const texts[] = {[SYSTEMD_READY] = "READY=1", [SYSTEMD_WATCHDOG] = "WATCHDOG=1"};
    if (state == SYSTEMD_RELOADING) /* Type=notify-reload matches the time against that of its signal */
        sd_notifyf(0, "RELOADING=1\nMONOTONIC_USEC=%" PRIu64, clock_now() / 1000);
    else
        sd_notify(0, texts[state]);
}

void systemd_notify_stopping(uint64_t stop_timeout_ms) {
    enum { MARGIN_MS = 5000 };
    sd_notifyf(0, "STOPPING=1\nEXTEND_TIMEOUT_USEC=%" PRIu64, (stop_timeout_ms + MARGIN_MS) * 1000);
}

static struct {
    pthread_t thread;
    sem_t has_ended;
    bool has_thread;
} long_wait;

/* Each extension outlasts several rounds, and the steps of the stop that follow the wait. */
static void *extend_timeout(void *unused) {
    for (struct timespec next;;) {
        sd_notify(0, "EXTEND_TIMEOUT_USEC=10000000");
        clock_gettime(CLOCK_REALTIME, &next);
        next.tv_sec++;
        if (sem_timedwait(&long_wait.has_ended, &next) == 0)
            return unused;
    }
}

void systemd_begin_long_wait(void) {
    long_wait.has_thread = getenv("NOTIFY_SOCKET") && sem_init(&long_wait.has_ended, 0, 0) == 0 &&
                           thread_start(&long_wait.thread, extend_timeout, NULL);
}

void systemd_end_long_wait(void) {
    if (!long_wait.has_thread)
        return;
    sem_post(&long_wait.has_ended);
    pthread_join(long_wait.thread, NULL);
    sem_destroy(&long_wait.has_ended);
    long_wait.has_thread = false;
}

#else

int systemd_take_socket(int *socket, struct fault *fault) {
    (void)fault;
    *socket = -1;
    return 0;
}

uint64_t systemd_watchdog_microseconds(void) {
    return 0;
}

void systemd_notify(enum systemd_state state) {
    (void)state;
}

void systemd_notify_stopping(uint64_t stop_timeout_ms) {
    (void)stop_timeout_ms;
}

void systemd_begin_long_wait(void) {
}

void systemd_end_long_wait(void) {
}

#endif
