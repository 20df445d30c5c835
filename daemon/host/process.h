/* Runs another program as a child process, with its output in the log.
 *
 * Each process has a thread, which starts it, reads its output and waits for its end. So a slow exec or a
 * flood of output holds up nobody else. The process leads a new session and process group, and whatever is
 * left in that session is killed when it ends. */
#pragma once

#include "daemon/base/lock.h"
#include "daemon/host/process_launch.h"

struct process {
    /* The caller sets these, and zeroes the rest. They must stay valid until on_end. */
    const char *name; /* for the log */
    struct command command;
    /* These run on the process's thread, with no lock held. on_start is left out if the exec fails. */
    void (*on_start)(struct process *process);
    /* `failure` is NULL for the exit status 0. The struct may be freed from here on. */
    void (*on_end)(struct process *process, const char *failure, bool was_killed);

    struct launch_report *report;
    struct lock lock;
    pid_t group;     /* under the lock; 0 before the start, and once the id may be given to another process */
    int last_signal; /* under the lock: from process_signal, or 0 */
};

/* After an error, neither callback runs. Call process_deinit in either case. */
int process_start(struct process *process, struct fault *fault);
void process_deinit(struct process *process);

/* The id of the process, and so of its session, or 0. It is known before the program's own code runs. */
pid_t process_id(const struct process *process);

/* Sends SIGTERM or SIGKILL to the process group, as soon as that exists. Any thread may call it.
 * Returns false, and sends nothing, if it was called with that signal or with SIGKILL before. */
bool process_signal(struct process *process, int number);

/* Waits until no process has a thread any more. Returns false at the deadline. */
bool process_threads_wait(uint64_t deadline);
