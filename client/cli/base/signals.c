#include "client/cli/base/signals.h"

#include <signal.h>
#include <stddef.h>
#include <unistd.h>

enum { EXIT_BY_SIGNAL = 128, STOP_DEADLINE_SECONDS = 5 };

static volatile sig_atomic_t stop_signal, is_interrupted;
static void (*volatile before_forced_exit)(void);

static void exit_by_signal(int number) {
    _exit(EXIT_BY_SIGNAL + number);
}

void signals_restore_default(int number) {
    sigaction(number, &(struct sigaction){.sa_handler = getpid() == 1 ? exit_by_signal : SIG_DFL}, NULL);
}

static void on_stop_deadline(int number) {
    (void)number;
    if (before_forced_exit)
        before_forced_exit();
    exit_by_signal(stop_signal);
}

void signals_set_stop_deadline(int number, void (*before_exit)(void)) {
    if (stop_signal)
        return;
    stop_signal = number;
    before_forced_exit = before_exit;
    alarm(STOP_DEADLINE_SECONDS);
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = on_stop_deadline}, NULL);
}

void signals_extend_stop_deadline(void) {
    if (stop_signal)
        alarm(STOP_DEADLINE_SECONDS);
}

void signals_catch_stops(void (*handler)(int)) {
    struct sigaction action = {.sa_handler = handler, .sa_flags = SA_RESTART}, hangup;
    sigemptyset(&action.sa_mask);
    sigaddset(&action.sa_mask, SIGINT);
    sigaddset(&action.sa_mask, SIGTERM);
    sigaddset(&action.sa_mask, SIGHUP);
    sigaddset(&action.sa_mask, SIGALRM);
    sigaction(SIGINT, &action, NULL);
    sigaction(SIGTERM, &action, NULL);
    if (sigaction(SIGHUP, NULL, &hangup) == 0 && hangup.sa_handler != SIG_IGN) /* nohup ignores it */
        sigaction(SIGHUP, &action, NULL);
    sigprocmask(SIG_UNBLOCK, &action.sa_mask, NULL);
}

static void on_interrupt(int number) {
    is_interrupted = true;
    signals_set_stop_deadline(number, NULL);
    signals_restore_default(number);
}

void signals_interrupt_on_stop(void) {
    static const int stops[] = {SIGINT, SIGTERM, SIGHUP};
    for (size_t index = 0; index < sizeof stops / sizeof *stops; index++) {
        struct sigaction action;
        if (sigaction(stops[index], NULL, &action) == 0 && action.sa_handler != SIG_IGN)
            sigaction(stops[index], &(struct sigaction){.sa_handler = on_interrupt}, NULL);
    }
}

bool signals_interrupted(void) {
    return is_interrupted;
}

void signals_die_if_interrupted(void) {
    if (is_interrupted)
        raise(stop_signal);
}

void signals_init(void) {
    signal(SIGPIPE, SIG_IGN);
    if (getpid() != 1)
        return;
    /* A container must be stoppable, whatever its runtime had ignored or blocked. */
    sigset_t stops;
    sigemptyset(&stops);
    sigaddset(&stops, SIGTERM);
    sigaddset(&stops, SIGINT);
    signals_restore_default(SIGTERM);
    signals_restore_default(SIGINT);
    sigprocmask(SIG_UNBLOCK, &stops, NULL);

    static const int others[] = {SIGHUP, SIGQUIT};
    for (size_t index = 0; index < sizeof others / sizeof *others; index++) {
        struct sigaction action;
        if (sigaction(others[index], NULL, &action) == 0 &&
            action.sa_handler == SIG_DFL) /* nohup ignores SIGHUP */
            signals_restore_default(others[index]);
    }
}
