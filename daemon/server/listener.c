#include "daemon/server/listener.h"

#include "daemon/server/connection.h"
#include "daemon/server/result.h"
#include "daemon/server/systemd.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/socket.h>
#include <unistd.h>

enum { ACCEPT_BATCH = 32, RETRY_MILLISECONDS = 50 };

/* Those who are knocking stay in the socket's backlog meanwhile. */
static void pause_accepting(struct listener *listener) {
    if (!listener->is_starved)
        log_rate_limited(&listener->loop->service->broker->refusal_log,
                         "new clients must wait, for lack of descriptors or memory: %m");
    listener->is_starved = true;
    event_del(listener->acceptable);
    timer_arm(&listener->loop->service->broker->timers, &listener->retry,
              clock_now() + RETRY_MILLISECONDS * MILLISECOND);
}

static void on_retry(struct timer *timer, uint64_t now) {
    (void)now;
    struct listener *listener = container_of(timer, struct listener, retry);
    if (event_add(listener->acceptable, NULL))
        pause_accepting(listener);
}

static void accept_some(struct listener *listener, int most) {
    for (int count = 0; count < most; count++) {
        int accepted = accept4(listener->accepting, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
        if (accepted >= 0) {
            listener->accepted_at = clock_now();
            connection_start(listener->loop, accepted);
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

static void on_pid_asked(evutil_socket_t pid_socket, short what, void *argument) {
    (void)what;
    struct listener *listener = argument;
    lock_scope(&listener->lock);
    pid_socket_answer(pid_socket, socket_file_check(&listener->file));
}

/* The daemon serves without a pid socket too. The event is edge-triggered, so that the loop does not spin
 * while there is no descriptor to accept with. */
static void open_pid_socket(struct listener *listener) {
    int pid_socket = listener->pid_asked ? -1 : pid_socket_listen(&listener->file.address);
    if (pid_socket < 0)
        return;
    listener->pid_asked =
        event_new(listener->loop->base, pid_socket, EV_READ | EV_PERSIST | EV_ET, on_pid_asked, listener);
    if (listener->pid_asked)
        event_add(listener->pid_asked, NULL);
    else
        close(pid_socket);
}

static void close_pid_socket(struct listener *listener) {
    if (!listener->pid_asked)
        return;
    int pid_socket = event_get_fd(listener->pid_asked);
    event_free(listener->pid_asked);
    close(pid_socket);
}

/* Runs on the loop after a reload. It moves from a socket whose file was deleted to the new one. */
static void on_catch_up(struct timer *timer, uint64_t now) {
    (void)now;
    struct listener *listener = container_of(timer, struct listener, catch_up);
    open_pid_socket(listener); /* another daemon may have had its name until now */
    if (listener->file.is_inherited)
        return;
    accept_some(listener, SOMAXCONN);
    int former = listener->accepting;
    lock_acquire(&listener->lock);
    listener->accepting = listener->file.socket;
    lock_release(&listener->lock);
    if (listener->accepting == former)
        return;
    event_del(listener->acceptable);
    close(former);
    event_assign(listener->acceptable, listener->loop->base, listener->accepting, EV_READ | EV_PERSIST,
                 on_acceptable, listener);
    if (event_add(listener->acceptable, NULL))
        pause_accepting(listener);
}

void listener_restore(struct listener *listener) {
    lock_scope(&listener->lock);
    struct socket_file *file = &listener->file;
    int former = file->socket;
    struct fault fault;
    if (former < 0) /* the daemon is stopping */
        return;
    if (socket_file_restore(file, &fault))
        log_error("%s or its lock file was deleted, and cannot be made again: %s", file->address.sun_path,
                  fault.text);
    if (file->socket != former) {
        log_notice("made the socket file %s again, since it had been deleted", file->address.sun_path);
        if (former != listener->accepting)
            close(former);
    }
    timer_arm(&listener->loop->service->broker->timers, &listener->catch_up, clock_now());
}

void listener_accept_the_last(struct listener *listener) {
    if (listener->file.is_inherited)
        return;
    on_catch_up(&listener->catch_up, clock_now());
    accept_some(listener, SOMAXCONN);
}

int listener_open(struct listener *listener, struct event_loop *loop, struct fault *fault) {
    *listener =
        (struct listener){.loop = loop, .retry.on_expiry = on_retry, .catch_up.on_expiry = on_catch_up};
    lock_init(&listener->lock, LOCK_LISTENER);
    int inherited, error = systemd_take_socket(&inherited, fault);
    if (!error)
        error = inherited >= 0 ? socket_file_inherit(&listener->file, inherited, fault)
                               : socket_file_open(&listener->file, loop->service->socket_path, fault);
    if (error)
        return error;
    listener->accepting = listener->file.socket;
    open_pid_socket(listener);
    listener->acceptable =
        event_new(loop->base, listener->accepting, EV_READ | EV_PERSIST, on_acceptable, listener);
    if (listener->acceptable && event_add(listener->acceptable, NULL) == 0)
        return 0;
    listener_close(listener);
    return fault_no_memory(fault);
}

void listener_close(struct listener *listener) {
    struct timer_queue *timers = &listener->loop->service->broker->timers;
    if (listener->acceptable)
        event_free(listener->acceptable);
    close_pid_socket(listener);
    lock_acquire(&listener->lock);
    if (listener->accepting != listener->file.socket)
        close(listener->accepting);
    socket_file_close(&listener->file);
    lock_release(&listener->lock);
    timer_cancel(timers, &listener->retry);
    timer_cancel(timers, &listener->catch_up);
}

void listener_refuse_backlog(void) {
    /* Anyone may connect, so the cause stays in the log: it can quote the configuration. */
    static const struct failure failure = {
        .code = ISO_E_DISCONNECTED,
        .text = "the daemon cannot start; its log says why: see `journalctl -u isoport`, with --user for a "
                "daemon of your own",
        .is_fatal = true};
    int listener;
    if (systemd_take_socket(&listener, &(struct fault){0}) || listener < 0 ||
        fcntl(listener, F_SETFL, O_NONBLOCK))
        return;
    scoped_buffer frame = {0};
    result_failure(&frame, 0, &failure, 0);
    for (int count = 0; !frame.failed && count < SOMAXCONN; count++) {
        int client = accept4(listener, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
        if (client < 0)
            return;
        send(client, frame.data, frame.size, MSG_NOSIGNAL);
        close(client);
    }
}
