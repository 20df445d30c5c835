/* The terminal and the loop. Signals are let in only while the loop sleeps: ncurses' own handler for a
 * resize then never runs in the middle of drawing, and none is missed just before a sleep. */
#include "client/cli/top_screen.h"
#include "client/cli/clock.h"

#include "client/cli/signals.h"
#include "client/cli/table.h"
#include "client/cli/top_panel.h"

#include <curses.h>
#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <unistd.h>

enum { ESCAPE_DELAY_MS = 50, REDRAW_MICROSECONDS = 1000000 };

static const int ending_signals[] = {SIGINT, SIGTERM, SIGHUP, SIGQUIT};
static volatile sig_atomic_t ending_signal, wants_suspending;

static void note_ending(int number) {
    ending_signal = number;
}

static void note_suspension(int number) {
    (void)number;
    wants_suspending = true;
}

/* ncurses would do all this inside its signal handler. */
static void suspend(const sigset_t *signals) {
    sigset_t blocked;
    wants_suspending = false;
    endwin();
    signal(SIGTSTP, SIG_DFL);
    raise(SIGTSTP);
    sigprocmask(SIG_SETMASK, signals, &blocked); /* it stops here */
    sigprocmask(SIG_SETMASK, &blocked, NULL);
    signal(SIGTSTP, note_suspension);
    refresh();
}

static void catch_endings(void) {
    for (size_t index = 0; index < sizeof ending_signals / sizeof *ending_signals; index++)
        sigaction(ending_signals[index], &(struct sigaction){.sa_handler = note_ending}, NULL);
}

static void restore_endings(void) {
    for (size_t index = 0; index < sizeof ending_signals / sizeof *ending_signals; index++)
        signals_restore_default(ending_signals[index]);
}

static void block_signals(sigset_t *former) {
    sigset_t blocked;
    sigemptyset(&blocked);
    sigaddset(&blocked, SIGWINCH);
    sigaddset(&blocked, SIGTSTP);
    for (size_t index = 0; index < sizeof ending_signals / sizeof *ending_signals; index++)
        sigaddset(&blocked, ending_signals[index]);
    sigprocmask(SIG_BLOCK, &blocked, former);
}

static int take_keys(struct panel *panel, bool *has_changed) {
    int status = 0, kind;
    for (wint_t key; !status && !panel->is_done && (kind = get_wch(&key)) != ERR; *has_changed = true)
        status = panel_press(panel, key, kind == KEY_CODE_YES);
    return status;
}

/* `*has_keys` says whether the terminal may have something to tell. */
static int sleep_for_news(struct panel *panel, const sigset_t *signals, bool *has_keys) {
    iso_client *client = panel->session->client;
    struct pollfd watched[] = {{.fd = iso_poll_descriptor(client), .events = iso_poll_events(client)},
                               {.fd = STDIN_FILENO, .events = POLLIN}};
    long timeout = top_sampler_timeout(panel->session, panel->sampler);
    int ready = ppoll(watched, 2, &(struct timespec){timeout / 1000, timeout % 1000 * 1000000}, signals);
    if (ready < 0 && errno != EINTR)
        return session_fail(panel->session, ISO_E_FAILED, "cannot wait for the daemon: %s", strerror(errno));
    if (wants_suspending)
        suspend(signals);
    *has_keys = ready < 0 || watched[1].revents;
    panel->is_done = ending_signal || watched[1].revents & (POLLHUP | POLLERR | POLLNVAL);
    return 0;
}

static int run_loop(struct panel *panel, const sigset_t *signals) {
    int status = 0;
    bool has_keys = true;
    for (uint64_t drawn = 0; !status && !panel->is_done;) {
        bool has_changed;
        status = top_sampler_advance(panel->session, panel->sampler, &has_changed);
        if (!status && has_changed)
            status = panel_arrange(panel);
        if (!status && has_keys)
            status = take_keys(panel, &has_changed);
        if (status || panel->is_done)
            break;
        if (has_changed || clock_microseconds() - drawn >= REDRAW_MICROSECONDS) {
            panel_draw(panel);
            drawn = clock_microseconds();
        }
        status = sleep_for_news(panel, signals, &has_keys);
    }
    return status;
}

static void spell_filters(struct panel *panel) {
    const struct option_value *filter = &panel->session->options[OPTION_FILTER];
    size_t at = 0;
    for (size_t index = 0; index < filter->count && at < sizeof panel->filter_text; index++)
        at += (size_t)snprintf(panel->filter_text + at, sizeof panel->filter_text - at, "%s%s",
                               index ? ", " : "", filter->texts[index]);
}

static int run_panel(struct panel *panel, const sigset_t *signals) {
    cbreak();
    noecho();
    nodelay(stdscr, true);
    keypad(stdscr, true);
    set_escdelay(ESCAPE_DELAY_MS);
    panel_choose_colours();
    spell_filters(panel);
    int status = run_loop(panel, signals);
    buffer_deinit(&panel->target);
    buffer_deinit(&panel->text);
    buffer_deinit(&panel->warning);
    return status;
}

bool top_screen_run(struct session *session, struct top_sampler *sampler, struct top_view *view,
                    int *status) {
    sigset_t signals;
    block_signals(&signals);
    catch_endings();
    signal(SIGTSTP, note_suspension);
    SCREEN *terminal = newterm(NULL, stdout, stdin);
    bool is_able = terminal && tigetstr("cup"); /* it can move its cursor */
    if (is_able)
        *status = run_panel(&(struct panel){.session = session, .sampler = sampler, .view = view}, &signals);
    if (terminal) {
        endwin();
        signal(SIGWINCH, SIG_DFL);
        delscreen(terminal);
    }
    restore_endings();
    signal(SIGTSTP, SIG_DFL);
    sigprocmask(SIG_SETMASK, &signals, NULL);
    /* Ctrl-C is a way to quit. Whoever sent another signal should see that it worked. */
    if (ending_signal && ending_signal != SIGINT)
        raise(ending_signal);
    return is_able;
}
