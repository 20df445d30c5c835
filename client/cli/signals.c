#include "client/cli/signals.h"

#include <signal.h>
#include <stddef.h>
#include <unistd.h>

enum { EXIT_BY_SIGNAL = 128 };

static void exit_by_signal(int number) {
    _exit(EXIT_BY_SIGNAL + number);
}

void signals_restore_default(int number) {
    sigaction(number, &(struct sigaction){.sa_handler = getpid() == 1 ? exit_by_signal : SIG_DFL}, NULL);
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
            action.sa_handler == SIG_DFL) /* not under nohup */
            signals_restore_default(others[index]);
    }
}
