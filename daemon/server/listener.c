#include "daemon/server/listener.h"

#include "daemon/connection/connection_actor.h"
#include "daemon/connection/result.h"
#include "daemon/host/descriptor_reserve.h"
#include "daemon/server/systemd.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/socket.h>
#include <unistd.h>

enum { ACCEPT_BATCH = 32, RETRY_MILLISECONDS = 50 };

/* Stops accepting for RETRY_MILLISECONDS. New clients wait in the socket's backlog meanwhile. */
static void pause_accepting(struct listener *listener) {
    if (!listener->is_starved)
        log_rate_limited(&listener->loop->service->broker->refusal_log,
                         "new clients must wait, for lack of descriptors or memory: %m");
    listener->is_starved = true;
    event_del(listener->accept_event);
    timer_arm(&listener->loop->service->broker->timers, &listener->retry,
              clock_now() + RETRY_MILLISECONDS * MILLISECOND);
}

static void on_retry(struct timer *timer, uint64_t now) {
    (void)now;
    struct listener *listener = container_of(timer, struct listener, retry);
    if (event_add(listener->accept_event, NULL))
        pause_accepting(listener);
}

static int accept_one(int socket) {
    return accept4(socket, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
}

static void accept_some(struct listener *listener, int max_count) {
    for (int count = 0; count < max_count; count++) {
        /* If the reserve is used up, the connections that were told of the limit must first have their turns.
         */
        if (descriptor_reserve_refill() == DESCRIPTOR_RESERVE_SIZE && count > 0)
            return;
        int accepted = accept_one(listener->watched_socket);
        bool needs_reserve = accepted < 0 && errno == EMFILE;
        if (needs_reserve)
            accepted = descriptor_reserve_use(accept_one, listener->watched_socket);
        if (accepted >= 0) {
            listener->accepted_at = clock_now();
            connection_start(listener->loop, accepted, needs_reserve);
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

static void on_pid_request(evutil_socket_t pid_socket, short what, void *argument) {
    (void)what;
    struct listener *listener = argument;
    lock_scope(&listener->lock);
    pid_socket_answer(pid_socket, socket_file_check(&listener->file));
}

/* Opens the pid socket if possible; the daemon can serve without it. The event is edge-triggered, so that the
 * loop does not spin while there is no descriptor to accept with. */
static void open_pid_socket(struct listener *listener) {
    int pid_socket = listener->pid_event ? -1 : pid_socket_listen(&listener->file.address);
    if (pid_socket < 0)
        return;
    listener->pid_event =
        event_new(listener->loop->base, pid_socket, EV_READ | EV_PERSIST | EV_ET, on_pid_request, listener);
    if (listener->pid_event)
        event_add(listener->pid_event, NULL);
    else
        close(pid_socket);
}

static void close_pid_socket(struct listener *listener) {
    if (!listener->pid_event)
        return;
    int pid_socket = event_get_fd(listener->pid_event);
    event_free(listener->pid_event);
    close(pid_socket);
}

/* Runs on the loop after listener_restore. Empties the old socket's backlog, and watches the new socket. */
static void switch_socket(struct timer *timer, uint64_t now) {
    (void)now;
    struct listener *listener = container_of(timer, struct listener, switch_timer);
    open_pid_socket(listener); /* another daemon may have had that socket's name until now */
    if (listener->file.is_inherited)
        return;
    accept_some(listener, SOMAXCONN);
    int old_socket = listener->watched_socket;
    lock_acquire(&listener->lock);
    listener->watched_socket = listener->file.socket;
    lock_release(&listener->lock);
    if (listener->watched_socket == old_socket)
        return;
    event_del(listener->accept_event);
    close(old_socket);
    event_assign(listener->accept_event, listener->loop->base, listener->watched_socket, EV_READ | EV_PERSIST,
                 on_acceptable, listener);
    if (event_add(listener->accept_event, NULL))
        pause_accepting(listener);
}

void listener_restore(struct listener *listener) {
    lock_scope(&listener->lock);
    struct socket_file *file = &listener->file;
    int old_socket = file->socket;
    struct fault fault;
    if (old_socket < 0) /* the daemon is stopping */
        return;
    if (socket_file_restore(file, &fault))
        log_error("%s or its lock file was deleted, and cannot be made again: %s", file->address.sun_path,
                  fault.text);
    if (file->socket != old_socket) {
        log_notice("made the socket file %s again, since it had been deleted", file->address.sun_path);
        if (old_socket != listener->watched_socket)
            close(old_socket);
    }
    timer_arm(&listener->loop->service->broker->timers, &listener->switch_timer, clock_now());
}

void listener_accept_backlog(struct listener *listener) {
    if (listener->file.is_inherited)
        return;
    switch_socket(&listener->switch_timer, clock_now());
    accept_some(listener, SOMAXCONN);
}

int listener_open(struct listener *listener, struct event_loop *loop, struct fault *fault) {
    *listener =
        (struct listener){.loop = loop, .retry.on_expiry = on_retry, .switch_timer.on_expiry = switch_socket};
    lock_init(&listener->lock, LOCK_LISTENER);
    int inherited, error = systemd_take_socket(&inherited, fault);
    if (!error)
        error = inherited >= 0 ? socket_file_inherit(&listener->file, inherited, fault)
                               : socket_file_open(&listener->file, loop->service->socket_path, fault);
    if (error)
        return error;
    listener->watched_socket = listener->file.socket;
    open_pid_socket(listener);
    list_init(&loop->on_reserve);
    descriptor_reserve_open();
    listener->accept_event =
        event_new(loop->base, listener->watched_socket, EV_READ | EV_PERSIST, on_acceptable, listener);
    if (listener->accept_event && event_add(listener->accept_event, NULL) == 0)
        return 0;
    listener_close(listener);
    return fault_no_memory(fault);
}

void listener_close(struct listener *listener) {
    struct timer_queue *timers = &listener->loop->service->broker->timers;
    if (listener->accept_event)
        event_free(listener->accept_event);
    close_pid_socket(listener);
    descriptor_reserve_close();
    lock_acquire(&listener->lock);
    if (listener->watched_socket != listener->file.socket)
        close(listener->watched_socket);
    socket_file_close(&listener->file);
    lock_release(&listener->lock);
    timer_cancel(timers, &listener->retry);
    timer_cancel(timers, &listener->switch_timer);
}

void listener_refuse_backlog(void) {
    /* Anyone may connect, so the cause goes only to the log: it can quote the configuration. */
    static const struct error_map map = {
        .code = ISO_E_DISCONNECTED,
        .text = "the daemon cannot start; its log says why: see `journalctl -u isoport`, with --user for a "
                "daemon of your own",
        .is_fatal = true};
    int listener;
    if (systemd_take_socket(&listener, &(struct fault){0}) || listener < 0 ||
        fcntl(listener, F_SETFL, O_NONBLOCK))
        return;
    scoped_buffer frame = {0};
    result_error(&frame, 0, &map, 0);
    for (int count = 0; !frame.failed && count < SOMAXCONN; count++) {
        int client = accept_one(listener);
        if (client < 0)
            return;
        send(client, frame.data, frame.size, MSG_NOSIGNAL);
        close(client);
    }
}
