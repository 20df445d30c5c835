#include "client/cli/trace/consumer.h"

#include "client/cli/base/arguments.h"
#include "client/cli/base/signals.h"
#include "proto/writer.h"

#include <sys/time.h>

static volatile sig_atomic_t should_stop;

static void on_time_up(int number) {
    (void)number;
    should_stop = true;
}

/* A second SIGINT ends the command at once. */
static void on_stop_signal(int number) {
    should_stop = true;
    signals_set_stop_deadline(number, NULL);
    if (number == SIGINT)
        signals_restore_default(SIGINT);
}

static void start_timer(const struct option_value *duration) {
    if (!duration->text)
        return;
    struct timeval time = {(time_t)(duration->number / 1000),
                           (suseconds_t)(duration->number % 1000 * 1000 + 1)};
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = on_time_up, .sa_flags = SA_RESTART}, NULL);
    setitimer(ITIMER_REAL, &(struct itimerval){.it_value = time}, NULL);
}

static int write_filter(struct cli *cli, struct buffer *params) {
    write_array(params, (size_t)cli->argument_count);
    for (char **word = cli->arguments; *word; word++) {
        iso_address address;
        int status = arguments_address(cli, *word, &address);
        if (status)
            return status;
        if (!**word || !utf8_is_valid(*word, strlen(*word)))
            return cli_fail_usage(cli, "\"%s\" is no pattern: one is UTF-8, and not empty", *word);
        if (address.name)
            write_text(params, address.name);
        else
            write_uint(params, address.port);
    }
    return 0;
}

int consumer_start(struct cli *cli, const struct trace_consumer *consumer) {
    scoped_buffer params = {0};
    const char *method = cli->options[OPTION_METHOD].text;
    write_map(&params, 2U + (method != NULL));
    if (method)
        put_text(&params, "method", method);
    put_text(&params, "kind", consumer->kind);
    write_text(&params, "filter");
    int status = write_filter(cli, &params);
    if (status || (status = cli_request(cli, "trace", &params, ISO_DEFAULT, NULL)))
        return status;
    /* Start the timer first. It shares SIGALRM with a stop signal's deadline, and could replace that. */
    start_timer(&cli->options[OPTION_FOR]);
    signals_catch_stops(on_stop_signal);
    return 0;
}

static int read_batch(struct cli *cli, struct trace_consumer *consumer) {
    scoped_message batch = NULL;
    int status = cli_request(cli, "trace_read", NULL, ISO_DEFAULT, &batch);
    if (status)
        return status;
    struct reader events = map_get_array(message_reader(batch), "events");
    if (!events.at)
        return cli_fail(cli, ISO_E_FAILED, "the daemon's trace has no events");
    for (struct reader event; !status && next_value(&events, &event);) {
        signals_extend_stop_deadline();
        status = consumer->on_event(cli, consumer, event);
    }
    uint64_t missed = status ? 0 : map_get(message_reader(batch), "missed").uint;
    consumer->missed += missed;
    if (missed && consumer->on_missed)
        status = consumer->on_missed(cli, consumer, missed);
    return status ? status : cli_flush(cli);
}

/* Signals are blocked from the test of should_stop until the sleep begins, so that no wake-up is lost. */
static int wait_unless_stopping(struct cli *cli) {
    sigset_t all, usual;
    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, &usual);
    int status = should_stop ? 0 : cli_idle(cli, ISO_FOREVER, &usual);
    sigprocmask(SIG_SETMASK, &usual, NULL);
    return status;
}

static int await_events(struct cli *cli) {
    iso_ticket ticket;
    int status = cli_check(cli, iso_request_start(cli->client, "trace_wait", NULL, 0, ISO_FOREVER, &ticket));
    while (!status && !should_stop) {
        scoped_message completion = NULL; /* if it is an error, trace_read reports the same */
        int result = iso_receive(cli->client, 0, &completion);
        if (result != ISO_E_TIMEOUT)
            return cli_check(cli, result);
        status = wait_unless_stopping(cli);
    }
    return status;
}

int consumer_run(struct cli *cli, struct trace_consumer *consumer) {
    const struct option_value *duration = &cli->options[OPTION_FOR];
    if (duration->text)
        print_warning("%s for %s", consumer->activity, duration->text);
    else
        print_warning("%s until Ctrl-C", consumer->activity);
    int status = 0;
    for (bool is_last = false; !status && !is_last;) {
        status = await_events(cli);
        is_last = should_stop;
        if (!status)
            status = read_batch(cli, consumer);
    }
    return status == CONSUMER_DONE ? 0 : status;
}
