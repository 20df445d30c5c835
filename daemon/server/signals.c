#include "daemon/server/signals.h"

#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <unistd.h>

enum { EXIT_BY_SIGNAL = 128 };

/* By default each of these ends a process. Faults, SIGQUIT, SIGABRT and SIGXCPU are left alone: whoever sends
 * those wants the process to end. */
static const int unused_signals[] = {
    SIGUSR1,   SIGUSR2, SIGALRM, SIGVTALRM, SIGPROF, SIGIO, SIGPWR,
#ifdef SIGSTKFLT
    SIGSTKFLT,
#endif
};

static void do_nothing(int number) {
    (void)number;
}

/* Ignores a signal through an empty handler, since programs that a module starts would inherit SIG_IGN. A
 * profiler that was loaded before main keeps its own handler. */
static void ignore_unless_handled(int number) {
    struct sigaction action;
    if (sigaction(number, NULL, &action) == 0 && action.sa_handler == SIG_DFL)
        sigaction(number, &(struct sigaction){.sa_handler = do_nothing, .sa_flags = SA_RESTART}, NULL);
}

static atomic_bool are_stops_ignored;

/* The handler of SIGTERM and SIGINT until libevent installs its own, and after libevent has removed it. */
static void stop_at_once(int number) {
    if (are_stops_ignored)
        return;
    if (getpid() == 1) /* the kernel drops a signal that PID 1 has no handler for */
        _exit(EXIT_BY_SIGNAL + number);
    signal(number, SIG_DFL);
    raise(number);
}

void signals_init(void) {
    struct sigaction stop = {.sa_handler = stop_at_once, .sa_flags = SA_RESTART};
    sigaction(SIGTERM, &stop, NULL);
    sigaction(SIGINT, &stop, NULL);

    /* Setting the mask also unblocks whatever the parent had blocked. SIGHUP is ignored as well as blocked:
     * Linux still keeps it pending, and it is harmless when libevent restores this action at the end. */
    sigset_t blocked;
    sigemptyset(&blocked);
    sigaddset(&blocked, SIGHUP);
    signal(SIGHUP, SIG_IGN);
    signal(SIGPIPE, SIG_IGN); /* with these two ignored, the write fails instead */
    signal(SIGXFSZ, SIG_IGN);
    signal(SIGCHLD, SIG_DFL); /* if the parent ignored it, the kernel would discard programs' exit statuses */
    for (size_t index = 0; index < sizeof unused_signals / sizeof *unused_signals; index++)
        ignore_unless_handled(unused_signals[index]);
    for (int number = SIGRTMIN; number <= SIGRTMAX; number++)
        ignore_unless_handled(number);
    pthread_sigmask(SIG_SETMASK, &blocked, NULL);
}

void signals_allow_reload(void) {
    sigset_t none;
    sigemptyset(&none);
    pthread_sigmask(SIG_SETMASK, &none, NULL);
}

void signals_ignore_stop(void) {
    are_stops_ignored = true;
}
