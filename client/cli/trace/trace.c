/* The command trace. */
#include "client/cli/trace/consumer.h"
#include "client/cli/trace/timeline.h"

#include <inttypes.h>
#include <limits.h>

struct trace_printer {
    struct trace_consumer consumer; /* must be first: the callbacks cast it */
    struct timeline *timeline;
    uint64_t count;
};

static int print_event(struct cli *cli, struct trace_consumer *consumer, struct reader map) {
    struct trace_printer *printer = (struct trace_printer *)consumer;
    struct trace_event_view event = trace_event_parse(map);
    int status = printer->timeline ? timeline_add(cli, printer->timeline, &event) : 0;
    if (!status && cli->options[OPTION_JSON].text)
        status = trace_event_append_json(cli, &event);
    else if (!status)
        trace_event_append_line(&cli->output, &event, "%T");
    if (status || (status = cli_end_line(cli)))
        return status;
    return ++printer->count == cli->options[OPTION_COUNT].number ? CONSUMER_DONE : 0;
}

static int print_missed(struct cli *cli, struct trace_consumer *consumer, uint64_t count) {
    struct timeline *timeline = ((struct trace_printer *)consumer)->timeline;
    int status = timeline ? timeline_add_missed(cli, timeline, count) : 0;
    if (status)
        return status;
    return cli->options[OPTION_JSON].text
               ? cli_print(cli, "{\"event\":\"missed\",\"count\":%" PRIu64 "}", count)
               : cli_print(cli, "missed %" PRIu64 " events here, which came faster than they were read",
                           count);
}

static int run_trace(struct cli *cli) {
    const char *path = cli->options[OPTION_TIMELINE].text;
    struct trace_printer printer = {
        .consumer = {.kind = cli->options[OPTION_JSON].text ? "messages" : "excerpts",
                     .activity = "tracing",
                     .on_event = print_event,
                     .on_missed = print_missed}};
    /* Open the file second, so that a trace which fails to start does not overwrite an earlier timeline. */
    int status = consumer_start(cli, &printer.consumer);
    if (status || (path && (status = timeline_open(cli, path, &printer.timeline))))
        return status;
    if (!cli->options[OPTION_COUNT].text || cli->options[OPTION_COUNT].number)
        status = consumer_run(cli, &printer.consumer);
    int closed = printer.timeline ? timeline_close(cli, printer.timeline) : 0;
    if (printer.consumer.missed)
        print_warning("missed %" PRIu64 " events; name what to trace, so that there are fewer",
                      printer.consumer.missed);
    return status ? status : closed;
}

const struct subcommand trace_command = {
    .name = "trace",
    .arguments = "[PATTERN...]",
    .max_args = INT_MAX,
    .summary = "Print what happens, as it happens",
    .details =
        "One line an event: opened, closed, started, ended, posted, handled, emitted, replied, failed,\n"
        "timed_out, cancelled, refused or dead_letter.\n"
        "A PATTERN is a name, held or not, or the name of an isolate or a client, in which *\n"
        "stands for anything; or the id of an isolate, a client or a port. Without one, all is traced.\n"
        "Standard error says when the trace has begun. It is for administrators.",
    .options = {{OPTION_JSON, "Print an object a line, with whole messages"},
                {OPTION_METHOD, "Only events of the methods that match this, such as 'get*'"},
                {OPTION_TIMELINE, "Also write a timeline that Perfetto opens"},
                {OPTION_COUNT, "Exit after this many events"},
                {OPTION_FOR, "Exit after this long, such as 10s"}},
    .run = run_trace,
};
