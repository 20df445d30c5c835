/* serve: one loop, which watches the daemon, the signals and the pipes of every job.
 *
 * While all jobs are busy it still receives, so as to notice a lost connection, but only into a small
 * backlog. Once that is full, messages stay in the daemon and hold their senders back. */
#include "client/cli/holder.h"
#include "client/cli/signals.h"
#include "client/cli/task.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/signalfd.h>
#include <sys/timerfd.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    MOST_JOBS = 500, /* each takes two of the usual 1,024 descriptors */
    BACKLOG_MESSAGES = 256,
    BACKLOG_BYTES = 1024 * 1024,
    GRACE_SECONDS = 2, /* between SIGTERM and SIGKILL */
};

enum { WATCH_CHILDREN, WATCH_STOPS, WATCH_GRACE, WATCH_DAEMON, WATCH_JOBS };

struct server {
    struct session *session;
    struct holder holder;
    int status; /* of the first failure */
    bool is_stopping;
    int child_signals, grace_timer;
    int stop_signals; /* an eventfd, which counts them */

    struct task tasks[MOST_JOBS];
    size_t task_count;

    iso_message *backlog[BACKLOG_MESSAGES];
    size_t backlog_count, backlog_bytes;
};

/* There is one server, and signal handlers need it. */
static struct server the_server;

/* ---- The backlog ---- */

static size_t size_of(const iso_message *message) {
    size_t size;
    iso_message_data(message, &size);
    return size;
}

static bool wants_messages(const struct server *server) {
    return !server->is_stopping && server->backlog_count < BACKLOG_MESSAGES &&
           server->backlog_bytes < BACKLOG_BYTES;
}

static iso_message *backlog_take(struct server *server, size_t index) {
    iso_message **place = &server->backlog[index], *message = *place;
    server->backlog_count--;
    server->backlog_bytes -= size_of(message);
    memmove(place, place + 1, (server->backlog_count - index) * sizeof(iso_message *));
    return message;
}

/* Their callers have been told that they failed, and may have sent them again. */
static void drop_waiting_calls(struct server *server) {
    for (size_t index = server->backlog_count; index--;)
        if (iso_message_is_call(server->backlog[index]))
            iso_message_free(backlog_take(server, index));
}

static int fill_backlog(struct server *server) {
    while (wants_messages(server)) {
        scoped_message message = NULL;
        int status = holder_receive(server->session, &server->holder, &message);
        if (server->holder.in_gap || (message && iso_message_gap(message)))
            drop_waiting_calls(server);
        if (status || !message)
            return status;
        if (!iso_message_gap(message)) {
            server->backlog_bytes += size_of(message);
            server->backlog[server->backlog_count++] = message;
            message = NULL;
        }
    }
    return 0;
}

static int start_tasks(struct server *server) {
    int status = 0;
    for (struct task *task = server->tasks; task < server->tasks + server->task_count; task++)
        while (!status && !task->message && server->backlog_count)
            status = task_start(server->session, task, backlog_take(server, 0));
    return status;
}

/* ---- Stopping ---- */

static void signal_jobs(const struct server *server, int number) {
    for (size_t index = 0; index < server->task_count; index++)
        job_signal(&server->tasks[index].job, number);
}

static bool has_jobs(const struct server *server) {
    for (size_t index = 0; index < server->task_count; index++)
        if (server->tasks[index].message)
            return true;
    return false;
}

static void turn_away(struct server *server, iso_message *message, size_t *posts) {
    *posts += iso_message_kind(message) == ISO_POST;
    if (iso_message_is_call(message))
        iso_reply_error(server->session->client, message, "serve stopped before it ran this call", NULL, 0);
    iso_message_free(message);
}

static void begin_stop(struct server *server) {
    struct session *session = server->session;
    server->is_stopping = true;
    signal_jobs(server, SIGTERM);
    timerfd_settime(server->grace_timer, 0, &(struct itimerspec){.it_value.tv_sec = GRACE_SECONDS}, NULL);
    if (server->holder.port)
        iso_leave(session->client, server->holder.name, server->holder.port);

    size_t posts = 0;
    while (server->backlog_count)
        turn_away(server, backlog_take(server, 0), &posts);
    for (iso_message *message; iso_receive(session->client, 0, &message) == 0;)
        turn_away(server, message, &posts);
    if (posts)
        print_warning("stopped with at least %zu post%s to %s not run", posts, posts == 1 ? "" : "s",
                      server->holder.name);
}

static void kill_jobs(void) {
    signal_jobs(&the_server, SIGKILL);
}

/* Stop signals use a handler instead of the signalfd, because the loop may be stuck in a write to standard
 * error. */
static void on_stop_signal(int number) {
    int saved = errno;
    signals_set_stop_deadline(number, kill_jobs);
    eventfd_write(the_server.stop_signals, 1);
    errno = saved;
}

static void note_status(struct server *server, int status) {
    server->status = server->status ? server->status : status;
    if (status && !server->is_stopping)
        begin_stop(server);
}

/* ---- The loop ---- */

static struct task *task_of_child(struct server *server, pid_t child) {
    for (struct task *task = server->tasks; task < server->tasks + server->task_count; task++)
        if (task->message && task->job.pid == child)
            return task;
    return NULL;
}

/* Not every child is a job. PID 1 adopts each process whose parent has gone, and a shell that ends in `exec`
 * hands over its own children. A job's process is left for its task to reap. */
static void reap_children(struct server *server) {
    for (;;) {
        siginfo_t child = {0};
        if (waitid(P_ALL, 0, &child, WEXITED | WNOHANG | WNOWAIT) || !child.si_pid)
            return;
        struct task *task = task_of_child(server, child.si_pid);
        if (task)
            note_status(server, task_finish_if_ended(server->session, task));
        else
            waitpid(child.si_pid, NULL, 0);
    }
}

static void take_stop_signal(struct server *server) {
    if (eventfd_read(server->stop_signals, &(eventfd_t){0}))
        return;
    if (server->is_stopping)
        signal_jobs(server, SIGKILL);
    else
        begin_stop(server);
}

static int wait_for_work(struct server *server, int daemon) {
    iso_client *client = server->session->client;
    bool receives = wants_messages(server);
    struct pollfd watched[WATCH_JOBS + 2 * MOST_JOBS];
    watched[WATCH_CHILDREN] = (struct pollfd){.fd = server->child_signals, .events = POLLIN};
    watched[WATCH_STOPS] = (struct pollfd){.fd = server->stop_signals, .events = POLLIN};
    watched[WATCH_GRACE] = (struct pollfd){.fd = server->grace_timer, .events = POLLIN};
    watched[WATCH_DAEMON] = (struct pollfd){.fd = receives ? daemon : -1, .events = iso_poll_events(client)};
    struct pollfd *pipes = watched + WATCH_JOBS;
    for (size_t index = 0; index < server->task_count; index++) {
        const struct job *job = &server->tasks[index].job;
        pipes[2 * index] = (struct pollfd){.fd = job->pid ? job->output_pipe : -1, .events = POLLIN};
        pipes[2 * index + 1] = (struct pollfd){.fd = job->pid ? job->error_pipe : -1, .events = POLLIN};
    }
    if (poll(watched, WATCH_JOBS + 2 * server->task_count, receives ? iso_poll_timeout(client) : -1) < 0)
        return errno == EINTR ? 0 : errno;

    for (size_t index = 0; index < server->task_count; index++)
        if (pipes[2 * index].revents || pipes[2 * index + 1].revents)
            job_read(&server->tasks[index].job);
    uint64_t expiries;
    if (watched[WATCH_GRACE].revents && read(server->grace_timer, &expiries, sizeof expiries) > 0)
        signal_jobs(server, SIGKILL);
    if (watched[WATCH_STOPS].revents)
        take_stop_signal(server);
    struct signalfd_siginfo arrived;
    if (watched[WATCH_CHILDREN].revents && read(server->child_signals, &arrived, sizeof arrived) > 0)
        reap_children(server);
    return 0;
}

static int run_loop(struct server *server) {
    struct session *session = server->session;
    int daemon = iso_poll_descriptor(session->client);
    if (daemon < 0)
        return session_check(session, daemon);
    reap_children(server); /* those that ended before SIGCHLD was watched */
    while (!server->is_stopping || has_jobs(server)) {
        int error = wait_for_work(server, daemon);
        if (error) {
            signal_jobs(server, SIGKILL);
            return session_fail(session, ISO_E_LIMIT, "cannot watch %zu jobs: %s; give fewer --jobs",
                                server->task_count, strerror(error));
        }
        note_status(server, fill_backlog(server));
        note_status(server, start_tasks(server));
    }
    return server->status;
}

static int catch_signals(struct server *server) {
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGCHLD);
    signal(SIGCHLD, SIG_DFL); /* ignored, it would take the jobs' exit statuses with it */
    sigprocmask(SIG_BLOCK, &signals, NULL);
    if ((server->child_signals = signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK)) < 0 ||
        (server->stop_signals = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK | EFD_SEMAPHORE)) < 0 ||
        (server->grace_timer = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC)) < 0)
        return session_fail(server->session, ISO_E_LIMIT, "cannot watch for signals: %s", strerror(errno));
    signals_catch_stops(on_stop_signal);
    return 0;
}

static int run_serve(struct session *session) {
    const struct option_value *jobs = &session->options[OPTION_JOBS];
    if (jobs->text && (!jobs->number || jobs->number > MOST_JOBS))
        return session_fail_usage(session, "--jobs must be from 1 to %d", MOST_JOBS);
    const char *program = session->arguments[1];
    int error = job_find_program(program);
    if (error)
        return session_fail(session, error == EACCES ? ISO_E_DENIED : ISO_E_NOT_FOUND,
                            "cannot start %s: %s; give a program and its arguments as separate words",
                            program, strerror(error));
    session->reconnects = true;
    struct server *server = &the_server;
    server->session = session;
    server->task_count = jobs->text ? jobs->number : 1;
    int status = catch_signals(server);
    if (status || (status = holder_open(session, &server->holder, "serve", (unsigned)server->task_count)))
        return status;
    /* So that a command which uses isoport finds the same daemon. */
    setenv("ISOPORT_SOCKET", iso_connection(session->client)->socket_path, true);
    return run_loop(server);
}

const struct command serve_command = {
    .name = "serve",
    .arguments = "NAME -- COMMAND...",
    .fewest = 2,
    .most = INT32_MAX,
    .summary = "Hold a name and run a command for each message",
    .details =
        "No shell is used. The command gets the message as one line of JSON on its input, and\n"
        "ISOPORT_SENDER_UID and ISOPORT_SENDER_PID in its environment. Its output is the reply: JSON, or\n"
        "else text, or null if there is none. A non-zero exit fails the call, with its error output.\n"
        "If the daemon restarts, serve connects again.",
    .options = {{OPTION_JOBS, "How many commands may run at once (default: 1)"},
                {OPTION_POOL, "Share the name, and its work, with others"}},
    .run = run_serve,
};
