#include "daemon/host/process.h"

#include "daemon/base/clock.h"
#include "daemon/base/thread.h"
#include "daemon/host/process_output.h"

#include <dirent.h>
#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

enum { POLL_MS = 50, MAX_KILL_PASSES = 100 };

/* How long the output may stay open after the session was killed. Only a process that has left it can do
 * that.
 */
#define LAST_OUTPUT_TIME (200 * MILLISECOND)

static atomic_uint thread_count;

pid_t process_id(const struct process *process) {
    return process->report ? atomic_load(&process->report->pid) : 0;
}

/* A child that has not made its group yet gets the signal alone. A stopped one needs SIGCONT to act on it. */
static void signal_group(pid_t group, int number) {
    if (kill(-group, number))
        kill(group, number);
    kill(-group, SIGCONT);
}

bool process_signal(struct process *process, int number) {
    lock_scope(&process->lock);
    if (process->last_signal == number || process->last_signal == SIGKILL)
        return false;
    process->last_signal = number;
    if (process->group)
        signal_group(process->group, number);
    return true;
}

static void set_group(struct process *process, pid_t group) {
    lock_scope(&process->lock);
    process->group = group;
    if (group && process->last_signal)
        signal_group(group, process->last_signal);
}

static bool is_in_grace_period(struct process *process) {
    lock_scope(&process->lock);
    return process->last_signal == SIGTERM;
}

/* Leaves a zombie, so that no other process can get the id while it is still used for signals. */
static bool has_exited(pid_t pid, siginfo_t *status) {
    *status = (siginfo_t){0};
    return waitid(P_PID, (id_t)pid, status, WEXITED | WNOHANG | WNOWAIT) || status->si_pid;
}

/* Logs what comes within the timeout, or until `other` is readable. poll ignores a descriptor of -1. */
static void log_output_for(struct process_output *output, int other, int timeout_ms) {
    struct pollfd watched[] = {{.fd = output->descriptor, .events = POLLIN}, {.fd = other, .events = POLLIN}};
    if (poll(watched, 2, timeout_ms) > 0 && watched[0].revents)
        process_output_read(output);
}

/* Without a pidfd, as before Linux 5.3 or at the limit on open files, this polls. */
static void log_output_until_exit(struct process_output *output, pid_t pid, siginfo_t *status) {
    int pidfd = (int)syscall(SYS_pidfd_open, pid, 0);
    while (!has_exited(pid, status))
        log_output_for(output, pidfd, pidfd < 0 ? POLL_MS : -1);
    if (pidfd >= 0)
        close(pidfd);
}

/* Returns the sum of the ids of the processes that it has found, apart from the leader. */
static uint64_t kill_session_once(pid_t session) {
    uint64_t sum = 0;
    DIR *folder = opendir("/proc");
    if (!folder)
        return 0;
    for (const struct dirent *entry; (entry = readdir(folder));) {
        pid_t pid = (pid_t)strtol(entry->d_name, NULL, 10);
        if (pid > 0 && pid != session && getsid(pid) == session && kill(pid, SIGKILL) == 0)
            sum += (uint64_t)pid;
    }
    closedir(folder);
    return sum;
}

/* No system call signals a session, and programs such as `timeout` make further groups in it. A process may
 * fork during a pass, so this goes on until a pass finds the same ones, which may stay as zombies. */
static void kill_session(pid_t session) {
    kill(-session, SIGKILL);
    uint64_t before = 0;
    for (unsigned pass = 0; pass < MAX_KILL_PASSES; pass++) {
        uint64_t found = kill_session_once(session);
        if (found == before)
            return;
        before = found;
    }
}

static void follow(struct process *process, const struct launch *launch, siginfo_t *status) {
    struct process_output output = {.name = process->name, .descriptor = launch->output};
    log_output_until_exit(&output, launch->pid, status);
    /* A shell dies of SIGTERM at once, while the server that it has started may still be finishing. */
    while (output.descriptor >= 0 && is_in_grace_period(process))
        log_output_for(&output, -1, POLL_MS);
    kill_session(launch->pid);
    for (uint64_t end = clock_now() + LAST_OUTPUT_TIME; output.descriptor >= 0 && clock_now() < end;)
        log_output_for(&output, -1, POLL_MS);
    process_output_close(&output);
}

/* Returns 0 for the exit status 0. */
static int explain_exit(const siginfo_t *status, struct fault *fault) {
    if (!status->si_pid)
        return fault_set(fault, ISO_E_FAILED, "it has ended, and other code in the daemon took its status");
    if (status->si_code != CLD_EXITED)
        return fault_set(fault, ISO_E_FAILED, "it was killed by signal %d (%s)", status->si_status,
                         strsignal(status->si_status));
    return status->si_status ? fault_set(fault, ISO_E_FAILED, "it exited with status %d", status->si_status)
                             : 0;
}

static void run_to_end(struct process *process, struct launch *launch) {
    struct fault fault;
    siginfo_t status;
    set_group(process, launch->pid);
    if (!atomic_load(&process->report->error))
        process->on_start(process);
    follow(process, launch, &status);
    set_group(process, 0);
    int error = launch_check(process->report, &process->command, &fault);
    if (!error)
        error = explain_exit(&status, &fault);
    bool was_killed =
        status.si_code == CLD_KILLED && (status.si_status == SIGKILL || status.si_status == SIGTERM);
    launch_deinit(launch);
    process->on_end(process, error ? fault.text : NULL, was_killed);
    /* This reaps the process. If the daemon is PID 1, it also reaps the orphans of the group. */
    while (waitid(P_PGID, (id_t)launch->pid, &status, WEXITED) == 0) {
    }
}

static void *run_thread(void *argument) {
    struct process *process = argument;
    struct launch launch;
    struct fault fault;
    if (launch_command(&launch, &process->command, process->report, &fault))
        process->on_end(process, fault.text, false);
    else
        run_to_end(process, &launch);
    atomic_fetch_sub(&thread_count, 1);
    return NULL;
}

int process_start(struct process *process, struct fault *fault) {
    lock_init(&process->lock, LOCK_LEAF);
    void *page =
        mmap(NULL, sizeof *process->report, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (page == MAP_FAILED)
        return fault_no_memory(fault);
    process->report = page;
    pthread_t thread;
    atomic_fetch_add(&thread_count, 1);
    if (!thread_start(&thread, run_thread, process)) {
        atomic_fetch_sub(&thread_count, 1);
        return fault_set(fault, ISO_E_LIMIT, "the daemon cannot start a thread for it");
    }
    pthread_detach(thread);
    return 0;
}

void process_deinit(struct process *process) {
    if (process->report)
        munmap(process->report, sizeof *process->report);
}

bool process_threads_wait(uint64_t deadline) {
    while (atomic_load(&thread_count) && clock_now() < deadline)
        poll(NULL, 0, 1);
    return !atomic_load(&thread_count);
}
