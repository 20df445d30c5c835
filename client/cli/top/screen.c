/* Sets up the terminal, and runs the loop. Signals are unblocked only while the loop sleeps, so ncurses'
 * SIGWINCH handler never runs in the middle of drawing, and no signal is missed just before a sleep. */
#include "client/cli/top/screen.h"

#include "client/cli/base/clock.h"
#include "client/cli/base/signals.h"

#include <curses.h>
#include <unistd.h>

enum { ESCAPE_DELAY_MS = 50, REDRAW_MICROSECONDS = 1000000 };

static const int quit_signals[] = {SIGINT, SIGTERM, SIGHUP, SIGQUIT};
static volatile sig_atomic_t quit_signal, should_suspend;

static void on_quit_signal(int number) {
    quit_signal = number;
}

static void on_suspend_signal(int number) {
    (void)number;
    should_suspend = true;
}

/* Suspends the process for Ctrl-Z. ncurses' own SIGTSTP handler would do all this inside the handler. */
static void suspend(const sigset_t *sleep_mask) {
    sigset_t blocked;
    should_suspend = false;
    endwin();
    signal(SIGTSTP, SIG_DFL);
    raise(SIGTSTP);
    sigprocmask(SIG_SETMASK, sleep_mask, &blocked); /* the process stops here */
    sigprocmask(SIG_SETMASK, &blocked, NULL);
    signal(SIGTSTP, on_suspend_signal);
    refresh();
}

static void catch_quit_signals(void) {
    for (size_t index = 0; index < sizeof quit_signals / sizeof *quit_signals; index++)
        sigaction(quit_signals[index], &(struct sigaction){.sa_handler = on_quit_signal}, NULL);
}

static void restore_quit_signals(void) {
    for (size_t index = 0; index < sizeof quit_signals / sizeof *quit_signals; index++)
        signals_restore_default(quit_signals[index]);
}

static void block_signals(sigset_t *old_mask) {
    sigset_t blocked;
    sigemptyset(&blocked);
    sigaddset(&blocked, SIGWINCH);
    sigaddset(&blocked, SIGTSTP);
    for (size_t index = 0; index < sizeof quit_signals / sizeof *quit_signals; index++)
        sigaddset(&blocked, quit_signals[index]);
    sigprocmask(SIG_BLOCK, &blocked, old_mask);
}

static int read_keys(struct top_screen *screen, bool *has_changed) {
    int status = 0, kind;
    for (wint_t key; !status && !screen->is_done && (kind = get_wch(&key)) != ERR; *has_changed = true)
        status = screen_handle_key(screen, key, kind == KEY_CODE_YES);
    return status;
}

static int wait_for_input(struct top_screen *screen, const sigset_t *sleep_mask) {
    struct pollfd terminal = {.fd = STDIN_FILENO, .events = POLLIN};
    int status = cli_poll(screen->cli, &terminal, top_sampler_timeout(screen->sampler), sleep_mask);
    if (should_suspend)
        suspend(sleep_mask);
    screen->is_done = quit_signal || terminal.revents & (POLLHUP | POLLERR | POLLNVAL);
    return status;
}

static int run_loop(struct top_screen *screen, const sigset_t *sleep_mask) {
    int status = 0;
    for (uint64_t drawn = 0; !status && !screen->is_done;) {
        bool has_changed;
        status = top_sampler_advance(screen->cli, screen->sampler, &has_changed);
        if (!status && has_changed)
            status = screen_rebuild_view(screen);
        if (!status)
            status = read_keys(screen, &has_changed);
        if (status || screen->is_done)
            break;
        if (has_changed || clock_microseconds() - drawn >= REDRAW_MICROSECONDS) {
            screen_draw(screen);
            drawn = clock_microseconds();
        }
        status = wait_for_input(screen, sleep_mask);
    }
    return status;
}

static void init_filter_text(struct top_screen *screen) {
    const struct option_value *filter = &screen->cli->options[OPTION_FILTER];
    size_t at = 0;
    for (size_t index = 0; index < filter->count && at < sizeof screen->filter_text; index++)
        at += (size_t)snprintf(screen->filter_text + at, sizeof screen->filter_text - at, "%s%s",
                               index ? ", " : "", filter->texts[index]);
}

static int run_screen(struct top_screen *screen, const sigset_t *sleep_mask) {
    cbreak();
    noecho();
    nodelay(stdscr, true);
    keypad(stdscr, true);
    set_escdelay(ESCAPE_DELAY_MS);
    screen_init_colours();
    init_filter_text(screen);
    int status = run_loop(screen, sleep_mask);
    buffer_deinit(&screen->target);
    buffer_deinit(&screen->text);
    buffer_deinit(&screen->warning);
    return status;
}

bool top_screen_run(struct cli *cli, struct top_sampler *sampler, struct top_view *view, int *status) {
    sigset_t sleep_mask;
    block_signals(&sleep_mask);
    catch_quit_signals();
    signal(SIGTSTP, on_suspend_signal);
    SCREEN *terminal = newterm(NULL, stdout, stdin);
    bool is_usable = terminal && tigetstr("cup"); /* the terminal can move its cursor */
    if (is_usable)
        *status = run_screen(&(struct top_screen){.cli = cli, .sampler = sampler, .view = view}, &sleep_mask);
    if (terminal) {
        endwin();
        signal(SIGWINCH, SIG_DFL);
        delscreen(terminal);
    }
    restore_quit_signals();
    signal(SIGTSTP, SIG_DFL);
    sigprocmask(SIG_SETMASK, &sleep_mask, NULL);
    /* Ctrl-C is a normal way to quit. After any other signal, die of it so that the sender sees that. */
    if (quit_signal && quit_signal != SIGINT)
        raise(quit_signal);
    return is_usable;
}
