/* The command serve: one poll loop over the connection, the signals and the pipes of every job.
 *
 * While all jobs are busy the loop still receives, so that it notices a lost connection, but only into a
 * small backlog. Once the backlog is full, messages stay in the daemon, whose mailbox limit blocks the
 * senders. A running stream needs its notices even then, so the library goes on reading for it. */
#include "client/cli/base/signals.h"
#include "client/cli/messaging/job.h"
#include "client/cli/messaging/named_port.h"
#include "proto/units.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/signalfd.h>
#include <sys/timerfd.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    MAX_JOBS = 500,       /* each takes two of the usual 1,024 descriptors */
    DEFAULT_STREAMS = 64, /* how many run at once with --stream and without --jobs */
    BACKLOG_MESSAGES = 256,
    BACKLOG_BYTES = 1024 * 1024,
    GRACE_SECONDS = 2, /* between SIGTERM and SIGKILL */
};

enum { WATCH_CHILDREN, WATCH_STOPS, WATCH_GRACE, WATCH_DAEMON, WATCH_JOBS };

struct serve_state {
    struct cli *cli;
    struct named_port port;
    int status; /* of the first failure */
    bool is_stopping;
    bool is_out_of_time; /* the jobs have been sent SIGKILL */
    int child_signals, grace_timer;
    int stop_signals; /* an eventfd that counts the stop signals */

    struct serve_job jobs[MAX_JOBS];
    size_t job_count;
    bool only_streams_overlap; /* other messages run one at a time, and a pool sets no limit */

    iso_message *backlog[MAX_JOBS + 1]; /* which is more than BACKLOG_MESSAGES */
    size_t backlog_count, backlog_bytes;
};

/* Global, because the signal handlers need it. */
static struct serve_state serve_state;

/* ---- The backlog ---- */

static size_t message_size(const iso_message *message) {
    size_t size;
    iso_message_data(message, &size);
    return size;
}

/* A pool or a queue sends no more than `job_count`, so its member can always receive. It then notices a lost
 * connection before it starts a message that the daemon has taken back. */
static bool wants_messages(const struct serve_state *state) {
    if (state->is_stopping)
        return false;
    if (state->cli->options[OPTION_POOL].text && state->backlog_count <= state->job_count &&
        !state->only_streams_overlap)
        return true;
    return state->backlog_count < BACKLOG_MESSAGES && state->backlog_bytes < BACKLOG_BYTES;
}

static void backlog_append(struct serve_state *state, iso_message *message) {
    state->backlog_bytes += message_size(message);
    state->backlog[state->backlog_count++] = message;
}

static void accept_message(struct serve_state *state, iso_message *message) {
    if (iso_message_call(message))
        job_take_notice(message);
    else
        backlog_append(state, message);
}

static iso_message *backlog_remove(struct serve_state *state, size_t index) {
    iso_message **slot = &state->backlog[index], *message = *slot;
    state->backlog_count--;
    state->backlog_bytes -= message_size(message);
    memmove(slot, slot + 1, (state->backlog_count - index) * sizeof(iso_message *));
    return message;
}

/* Drops the calls in the backlog after a lost connection. Their callers have been told that the calls failed,
 * and may have sent them again. A queue's jobs are calls too, and the daemon gives them out again. */
static void drop_waiting_calls(struct serve_state *state) {
    for (size_t index = state->backlog_count; index--;)
        if (iso_message_is_call(state->backlog[index]))
            iso_message_free(backlog_remove(state, index));
}

static int fill_backlog(struct serve_state *state) {
    while (wants_messages(state)) {
        scoped_message message = NULL;
        int status = named_port_receive(state->cli, &state->port, &message);
        if (state->port.is_disconnected || (message && iso_message_gap(message)))
            drop_waiting_calls(state);
        if (status || !message)
            return status;
        if (iso_message_gap(message))
            continue;
        job_announce(state->cli, message);
        accept_message(state, message);
        message = NULL;
    }
    return 0;
}

static bool must_run_in_turn(const iso_message *message) {
    return message && (!iso_message_is_call(message) || iso_message_job(message));
}

static bool can_start_next(const struct serve_state *state) {
    if (!state->backlog_count)
        return false;
    if (state->only_streams_overlap && must_run_in_turn(state->backlog[0]))
        for (size_t index = 0; index < state->job_count; index++)
            if (must_run_in_turn(state->jobs[index].message))
                return false;
    return true;
}

/* A report of missed posts runs nothing. It waits its turn all the same, since the messages before it could
 * not be returned once it was finished. */
static int start_jobs(struct serve_state *state) {
    int status = 0;
    for (struct serve_job *job = state->jobs; job < state->jobs + state->job_count; job++) {
        while (!status && !job->message && can_start_next(state)) {
            iso_message *message = backlog_remove(state, 0);
            if (is_miss_report(message) || iso_report_start(state->cli->client, message))
                iso_message_free(message);
            else
                status = job_start(state->cli, job, message);
        }
    }
    return status;
}

/* ---- Stopping ---- */

static void signal_jobs(const struct serve_state *state, int number) {
    for (size_t index = 0; index < state->job_count; index++)
        subprocess_signal(&state->jobs[index].process, number);
}

static bool has_running_jobs(const struct serve_state *state) {
    for (size_t index = 0; index < state->job_count; index++)
        if (state->jobs[index].message)
            return true;
    return false;
}

/* Puts the backlog back into the library, so that the disconnect returns it. The port stays open until then,
 * since closing it would end the calls that are running. */
static void return_backlog(struct serve_state *state) {
    struct cli *cli = state->cli;
    /* Receive what has arrived, only to count it. */
    for (iso_message *message;
         state->backlog_count < BACKLOG_MESSAGES && !iso_receive(cli->client, 0, &message);)
        accept_message(state, message);
    size_t posts = 0;
    while (state->backlog_count) {
        iso_message *message = backlog_remove(state, state->backlog_count - 1);
        posts += iso_message_kind(message) == ISO_POST && !is_miss_report(message);
        return_message(cli, message);
    }
    if (posts)
        print_warning("stopped with at least %zu post%s to %s not run%s", posts, plural(posts),
                      state->port.name, cli->options[OPTION_POOL].text ? ", and returned to the pool" : "");
}

/* Sends SIGTERM to the jobs, gives up the name, and starts no more messages. */
static void begin_stop(struct serve_state *state) {
    state->is_stopping = true;
    signal_jobs(state, SIGTERM);
    timerfd_settime(state->grace_timer, 0, &(struct itimerspec){.it_value.tv_sec = GRACE_SECONDS}, NULL);
    if (state->port.port)
        iso_leave(state->cli->client, state->port.name, state->port.port);
    return_backlog(state);
}

static void kill_jobs(void) {
    signal_jobs(&serve_state, SIGKILL);
}

/* Stop signals use a handler instead of the signalfd, because the loop may be stuck in a write to standard
 * error. */
static void on_stop_signal(int number) {
    int saved = errno;
    signals_set_stop_deadline(number, kill_jobs);
    eventfd_write(serve_state.stop_signals, 1);
    errno = saved;
}

static void end_grace(struct serve_state *state) {
    state->is_out_of_time = true;
    signal_jobs(state, SIGKILL);
}

static void stop_on_failure(struct serve_state *state, int status) {
    state->status = state->status ? state->status : status;
    if (status && !state->is_stopping)
        begin_stop(state);
}

/* ---- The loop ---- */

static struct serve_job *find_job(struct serve_state *state, pid_t child) {
    for (struct serve_job *job = state->jobs; job < state->jobs + state->job_count; job++)
        if (job->message && job->process.pid == child)
            return job;
    return NULL;
}

/* Reaps the children that have exited. Not every child is a job: PID 1 adopts orphans, and a shell that ends
 * in `exec` passes on its own children. WNOWAIT leaves a job's process for subprocess_reap. */
static void reap_children(struct serve_state *state) {
    for (;;) {
        siginfo_t child = {0};
        if (waitid(P_ALL, 0, &child, WEXITED | WNOHANG | WNOWAIT) || !child.si_pid)
            return;
        struct serve_job *job = find_job(state, child.si_pid);
        if (job)
            subprocess_reap(&job->process, &job->wait_status);
        else
            waitpid(child.si_pid, NULL, 0);
    }
}

static void advance_jobs(struct serve_state *state) {
    for (struct serve_job *job = state->jobs; job < state->jobs + state->job_count; job++) {
        stop_on_failure(state, job_advance(state->cli, job));
        if (state->is_out_of_time && job_abandon_stream(job))
            stop_on_failure(state, job_advance(state->cli, job));
    }
}

static void handle_stop_request(struct serve_state *state) {
    if (eventfd_read(state->stop_signals, &(eventfd_t){0}))
        return;
    if (state->is_stopping)
        end_grace(state);
    else
        begin_stop(state);
    advance_jobs(state); /* either may have ended a stream's wait */
}

/* Returns true if there were any. This comes just before the sleep, since any use of the client may read
 * more of them. */
static bool take_notices(iso_client *client) {
    bool has_taken = false;
    for (iso_message *notice; !iso_receive_notice(client, &notice); has_taken = true)
        job_take_notice(notice);
    return has_taken;
}

/* Returns the timeout for poll, which is `timeout_ms` unless the next command is due sooner. */
static int terminate_cancelled_streams(struct serve_state *state, int timeout_ms) {
    for (struct serve_job *job = state->jobs; job < state->jobs + state->job_count; job++) {
        int due_ms = job_stream_terminate_if_due(&job->stream, &job->process);
        if (due_ms >= 0 && (timeout_ms < 0 || due_ms < timeout_ms))
            timeout_ms = due_ms;
    }
    return timeout_ms;
}

static int wait_for_work(struct serve_state *state, int daemon) {
    iso_client *client = state->cli->client;
    bool receives = wants_messages(state);
    bool has_streams = state->cli->options[OPTION_STREAM].text && has_running_jobs(state);
    if (has_streams && !receives && take_notices(client))
        return 0;
    struct pollfd watched[WATCH_JOBS + 2 * MAX_JOBS];
    watched[WATCH_CHILDREN] = (struct pollfd){.fd = state->child_signals, .events = POLLIN};
    watched[WATCH_STOPS] = (struct pollfd){.fd = state->stop_signals, .events = POLLIN};
    watched[WATCH_GRACE] = (struct pollfd){.fd = state->grace_timer, .events = POLLIN};
    watched[WATCH_DAEMON] =
        (struct pollfd){.fd = receives || has_streams ? daemon : -1, .events = iso_poll_events(client)};
    struct pollfd *pipes = watched + WATCH_JOBS;
    for (size_t index = 0; index < state->job_count; index++) {
        const struct subprocess *process = &state->jobs[index].process;
        bool reads_output = process->pid && !state->jobs[index].stream.is_waiting;
        pipes[2 * index] = (struct pollfd){.fd = reads_output ? process->stdout_pipe : -1, .events = POLLIN};
        pipes[2 * index + 1] =
            (struct pollfd){.fd = process->pid ? process->stderr_pipe : -1, .events = POLLIN};
    }
    int timeout_ms = iso_poll_timeout(client); /* it also sends the reports of finished posts */
    timeout_ms = terminate_cancelled_streams(state, receives ? timeout_ms : -1);
    if (poll(watched, WATCH_JOBS + 2 * state->job_count, timeout_ms) < 0)
        return errno == EINTR ? 0 : errno;

    for (size_t index = 0; index < state->job_count; index++) {
        if (pipes[2 * index].revents)
            subprocess_read_output(&state->jobs[index].process);
        if (pipes[2 * index + 1].revents)
            subprocess_read_errors(&state->jobs[index].process);
    }
    uint64_t expiries;
    if (watched[WATCH_GRACE].revents && read(state->grace_timer, &expiries, sizeof expiries) > 0)
        end_grace(state);
    struct signalfd_siginfo arrived;
    if (watched[WATCH_CHILDREN].revents && read(state->child_signals, &arrived, sizeof arrived) > 0)
        reap_children(state);
    return 0;
}

static int run_loop(struct serve_state *state) {
    struct cli *cli = state->cli;
    int daemon = iso_poll_descriptor(cli->client);
    if (daemon < 0)
        return cli_check(cli, daemon);
    reap_children(state); /* children that exited before SIGCHLD was watched */
    while (!state->is_stopping || has_running_jobs(state)) {
        int error = wait_for_work(state, daemon);
        if (error) {
            signal_jobs(state, SIGKILL);
            return cli_fail(cli, ISO_E_LIMIT, "cannot watch %zu jobs: %s; give fewer --jobs",
                            state->job_count, strerror(error));
        }
        stop_on_failure(state, fill_backlog(state));
        advance_jobs(state);
        /* The signal may have come since poll returned, and no job may start after it. */
        handle_stop_request(state);
        stop_on_failure(state, start_jobs(state));
    }
    return state->status;
}

static int catch_signals(struct serve_state *state) {
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGCHLD);
    signal(SIGCHLD, SIG_DFL); /* if it were ignored, the kernel would discard exit statuses */
    sigprocmask(SIG_BLOCK, &signals, NULL);
    if ((state->child_signals = signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK)) < 0 ||
        (state->stop_signals = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK | EFD_SEMAPHORE)) < 0 ||
        (state->grace_timer = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC)) < 0)
        return cli_fail(state->cli, ISO_E_LIMIT, "cannot watch for signals: %s", strerror(errno));
    signals_catch_stops(on_stop_signal);
    return 0;
}

static int run_serve(struct cli *cli) {
    const struct option_value *jobs = &cli->options[OPTION_JOBS];
    if (jobs->text && (!jobs->number || jobs->number > MAX_JOBS))
        return cli_fail_usage(cli, "--jobs must be from 1 to %d", MAX_JOBS);
    const char *program = cli->arguments[1];
    int error = subprocess_find_program(program);
    if (error)
        return cli_fail(cli, error == EACCES ? ISO_E_DENIED : ISO_E_NOT_FOUND,
                        "cannot start %s: %s; give a program and its arguments as separate words", program,
                        strerror(error));
    cli->connect_flags = ISO_RECONNECT | ISO_READ_AHEAD;
    struct serve_state *state = &serve_state;
    state->cli = cli;
    state->only_streams_overlap = !jobs->text && cli->options[OPTION_STREAM].text;
    state->job_count = jobs->text ? jobs->number : state->only_streams_overlap ? DEFAULT_STREAMS : 1;
    /* To the daemon, 0 means no limit in a pool, and one job at a time on a queue. */
    unsigned concurrency = state->only_streams_overlap ? 0 : (unsigned)state->job_count;
    int status = catch_signals(state);
    if (status || (status = named_port_open(cli, &state->port, "serve", concurrency)))
        return status;
    /* A job that runs isoport must find the same daemon. */
    setenv("ISOPORT_SOCKET", iso_connection(cli->client)->socket_path, true);
    return run_loop(state);
}

const struct subcommand serve_command = {
    .name = "serve",
    .arguments = "NAME -- COMMAND...",
    .min_args = 2,
    .max_args = INT32_MAX,
    .summary = "Hold a name and run a command for each message",
    .details =
        "No shell is used. The command gets the message as one line of JSON on its input, and\n"
        "ISOPORT_NAME, ISOPORT_SENDER_UID and ISOPORT_SENDER_PID in its environment. Its output is the\n"
        "reply: JSON, or else text, or null if there is none. A non-zero exit fails the call, with its\n"
        "error output, or makes the post a dead letter. If the daemon restarts, serve connects again.\n"
        "With --topic, a retained value also sets ISOPORT_RETAINED and ISOPORT_PUBLISHED_MS.\n"
        "With --pool and the name of a queue, it is a worker: the command also gets ISOPORT_JOB_ID and\n"
        "ISOPORT_JOB_ATTEMPT, its output is the job's result, and a non-zero exit fails the attempt.",
    .options = {{OPTION_JOBS, "How many commands may run at once (default: 1, or 64 streams)"},
                {OPTION_POOL, "Share the name, and its work, with others, or work for a queue"},
                {OPTION_TOPIC, "Subscribe to the name, which may be a pattern"},
                {OPTION_TEXT, "Give the command a string as plain text, and take its output as a string"},
                {OPTION_STREAM, "Send each line of output as a part of a stream, or as a job's progress"}},
    .run = run_serve,
};
