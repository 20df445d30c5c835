/* The command events, which prints the daemon's event log. */
#include "client/cli/trace/event.h"

static int print_event(struct cli *cli, struct reader map, bool is_last) {
    struct trace_event_view event = trace_event_parse(map);
    if (!cli->options[OPTION_JSON].text) {
        trace_event_append_line(&cli->output, &event, "%F %T");
        return cli_end_line(cli);
    }
    int status = trace_event_append_json(cli, &event);
    return status ? status : cli_print(cli, "%s", is_last ? "]" : ",");
}

static int run_events(struct cli *cli) {
    const struct option_value *count = &cli->options[OPTION_COUNT];
    scoped_message result = NULL;
    int status = cli_request(cli, "events", NULL, ISO_DEFAULT, &result);
    if (status)
        return status;
    struct reader events = message_reader(result);
    struct token array;
    if (!reader_expect(&events, &array, TOKEN_ARRAY))
        return cli_fail(cli, ISO_E_FAILED, "the daemon's events are no array");
    for (uint64_t left = array.size; count->text && left > count->number; left--)
        reader_skip(&events);
    if (cli->options[OPTION_JSON].text)
        buffer_append_text(&cli->output, reader_left(&events) ? "[" : "[]\n");
    for (struct reader map; !status && next_value(&events, &map);)
        status = print_event(cli, map, !reader_left(&events));
    return status;
}

const struct subcommand events_command = {
    .name = "events",
    .arguments = "",
    .summary = "List the last deaths, errors, timeouts, refusals and dead letters",
    .details = "The daemon keeps 1,000, with their causes. They come oldest first. Repeats are one line, "
               "with their\n"
               "number and the time of the last.",
    .options = {{OPTION_JSON, "Print an array of objects"}, {OPTION_COUNT, "Print only the last so many"}},
    .run = run_events,
};
