#include "client/cli/follow.h"

#include "client/cli/arguments.h"
#include "client/cli/signals.h"
#include "proto/utf8.h"
#include "proto/writer.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <sys/time.h>
#include <unistd.h>

static volatile sig_atomic_t is_ending;

static void on_time_up(int number) {
    (void)number;
    is_ending = true;
}

/* A second SIGINT ends the command at once. */
static void on_stop_signal(int number) {
    is_ending = true;
    signals_set_stop_deadline(number, NULL);
    if (number == SIGINT)
        signals_restore_default(SIGINT);
}

static void start_period(const struct option_value *period) {
    if (!period->text)
        return;
    struct timeval time = {(time_t)(period->number / 1000), (suseconds_t)(period->number % 1000 * 1000 + 1)};
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = on_time_up, .sa_flags = SA_RESTART}, NULL);
    setitimer(ITIMER_REAL, &(struct itimerval){.it_value = time}, NULL);
}

static int write_filter(struct session *session, struct buffer *params) {
    write_array(params, (size_t)session->argument_count);
    for (char **word = session->arguments; *word; word++) {
        iso_address address;
        int status = arguments_address(session, *word, &address);
        if (status)
            return status;
        if (!**word || !utf8_is_valid(*word, strlen(*word)))
            return session_fail_usage(session, "\"%s\" is no pattern: one is UTF-8, and not empty", *word);
        if (address.name)
            write_text(params, address.name);
        else
            write_uint(params, address.port);
    }
    return params->failed ? session_fail_no_memory(session) : 0;
}

int follow_begin(struct session *session, const struct follower *follower) {
    scoped_buffer params = {0};
    write_map(&params, 2);
    write_text(&params, "kind");
    write_text(&params, follower->kind);
    write_text(&params, "filter");
    int status = write_filter(session, &params);
    if (status || (status = session_connect(session)) ||
        (status = session_check(
             session, iso_request(session->client, "trace", params.data, params.size, ISO_DEFAULT, NULL))))
        return status;
    /* The period starts first, or its timer could replace the deadline of a stop. */
    start_period(&session->options[OPTION_FOR]);
    signals_catch_stops(on_stop_signal);
    return 0;
}

static int visit_batch(struct session *session, struct follower *follower) {
    scoped_message batch = NULL;
    int status = session_ask(session, "trace_read", ISO_DEFAULT, &batch);
    if (status)
        return status;
    struct reader events;
    if (!field_find(batch, "events", &events) || !reader_expect(&events, &(struct token){0}, TOKEN_ARRAY))
        return session_fail(session, ISO_E_FAILED, "the daemon's trace has no events");
    for (const uint8_t *event = events.at; !status && reader_skip(&events); event = events.at)
        status = follower->on_event(session, follower, (struct reader){event, events.at});
    uint64_t missed = status ? 0 : field_token(field_reader(batch), "missed").uint;
    follower->missed += missed;
    if (missed && follower->on_missed)
        status = follower->on_missed(session, follower, missed);
    return status ? status : session_flush(session);
}

/* Signals are held back between the look at the flag and the sleep, so that none falls in the gap. */
static int sleep_unless_ending(struct session *session) {
    struct pollfd watched[] = {
        {.fd = iso_poll_descriptor(session->client), .events = iso_poll_events(session->client)},
        {.fd = STDOUT_FILENO},
    };
    int timeout = iso_poll_timeout(session->client);
    struct timespec time = {timeout / 1000, timeout % 1000 * 1000000L};
    sigset_t all, usual;
    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, &usual);
    int error = !is_ending && ppoll(watched, 2, timeout < 0 ? NULL : &time, &usual) < 0 ? errno : 0;
    sigprocmask(SIG_SETMASK, &usual, NULL);
    if (error && error != EINTR)
        return session_fail(session, ISO_E_FAILED, "cannot wait for the daemon: %s", strerror(error));
    return watched[1].revents ? STATUS_FAILED : 0; /* nobody reads the output any more */
}

static int await_events(struct session *session) {
    iso_ticket ticket;
    int status = session_check(
        session, iso_request_start(session->client, "trace_wait", NULL, 0, ISO_FOREVER, &ticket));
    while (!status && !is_ending) {
        scoped_message ending = NULL; /* if it is an error, the read that follows has the same */
        int result = iso_receive(session->client, 0, &ending);
        if (result != ISO_E_TIMEOUT)
            return session_check(session, result);
        status = sleep_unless_ending(session);
    }
    return status;
}

int follow_run(struct session *session, struct follower *follower) {
    const struct option_value *period = &session->options[OPTION_FOR];
    if (period->text)
        print_warning("%s for %s", follower->activity, period->text);
    else
        print_warning("%s until Ctrl-C", follower->activity);
    int status = 0;
    for (bool is_last = false; !status && !is_last;) {
        status = await_events(session);
        is_last = is_ending;
        if (!status)
            status = visit_batch(session, follower);
    }
    return status == FOLLOW_ENOUGH ? 0 : status;
}
