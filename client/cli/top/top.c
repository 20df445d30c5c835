/* The command top: its options, and the snapshots that it prints when it does not use the full screen. */
#include "client/cli/top/screen.h"
#include "proto/size.h"
#include "proto/writer.h"

#include <config.h>
#include <unistd.h>

enum { DEFAULT_INTERVAL_MS = 1000, MIN_INTERVAL_MS = 10, DEFAULT_ROWS = 40, SNAPSHOT_WIDTH = 100 };

static int print_json(struct cli *cli, const struct top_view *view, size_t shown) {
    scoped_buffer snapshot = {0};
    struct reader totals = message_reader(view->sample->status);
    write_map(&snapshot, 3);
    write_text(&snapshot, "status");
    buffer_append(&snapshot, totals.at, reader_left(&totals));
    write_text(&snapshot, "rows");
    write_array(&snapshot, shown);
    for (size_t index = 0; index < shown; index++)
        top_write_row(&snapshot, view->sample, top_view_row(view, index));
    put_number(&snapshot, "more", top_view_count(view) - shown);
    if (snapshot.failed)
        return cli_fail_no_memory(cli);
    int status = cli_append_json(cli, reader_of(snapshot.data, snapshot.size));
    return status ? status : cli_end_line(cli);
}

static int print_text(struct cli *cli, const struct top_view *view, size_t shown) {
    struct buffer *out = &cli->output;
    struct top_layout layout = top_layout_for(SNAPSHOT_WIDTH);
    layout.never_truncates = true;
    top_append_totals(out, view->sample);
    buffer_append_text(out, "\n");
    top_append_activity(out, view->sample);
    buffer_append_text(out, "\n");
    top_append_headings(out, view, &layout, "");
    int status = cli_end_line(cli);
    for (size_t index = 0; index < shown && !status; index++) {
        top_append_row(out, view, &layout, top_view_row(view, index));
        status = cli_end_line(cli);
    }
    if (!status && shown < top_view_count(view))
        status = cli_print(cli, "and %zu more; --limit shows them", top_view_count(view) - shown);
    return status;
}

static int print_snapshot(struct cli *cli, struct top_view *view, bool is_first) {
    const struct option_value *limit = &cli->options[OPTION_LIMIT];
    int status = top_view_rebuild(cli, view);
    if (status)
        return status;
    size_t shown = limit->text ? size_saturate(limit->number) : DEFAULT_ROWS;
    shown = shown < top_view_count(view) ? shown : top_view_count(view);
    bool is_json = cli->options[OPTION_JSON].text;
    buffer_append_text(&cli->output, is_first || is_json ? "" : "\n");
    status = is_json ? print_json(cli, view, shown) : print_text(cli, view, shown);
    return status ? status : cli_flush(cli);
}

static int print_snapshots(struct cli *cli, struct top_sampler *sampler, struct top_view *view) {
    const struct option_value *count = &cli->options[OPTION_COUNT];
    int status = 0;
    for (uint64_t printed = 0; !status && (!count->text || printed < count->number);) {
        bool is_new;
        if ((status = top_sampler_advance(cli, sampler, &is_new)))
            break;
        status = is_new && sampler->latest.has_rates ? print_snapshot(cli, view, printed++ == 0)
                                                     : cli_idle(cli, top_sampler_timeout(sampler), NULL);
    }
    return status;
}

static int parse_options(struct cli *cli, struct top_sampler *sampler, struct top_view *view) {
    const struct option_value *options = cli->options, *interval = &options[OPTION_INTERVAL];
    const struct option_value *filter = &options[OPTION_FILTER];
    const char *sort = options[OPTION_SORT].text ? options[OPTION_SORT].text : "-messages";
    struct fault fault;
    int error = sort_order_parse(&view->order, top_keys, sort, strlen(sort), &fault);
    for (size_t index = 0; index < filter->count && !error; index++)
        error = top_filter_add(&view->filter, filter->texts[index], strlen(filter->texts[index]), &fault);
    if (error)
        return cli_fail_usage(cli, "%s", fault.text);
    if (options[OPTION_LIMIT].text && !options[OPTION_LIMIT].number)
        return cli_fail_usage(cli, "--limit must be 1 or more");
    if (interval->text && interval->number < MIN_INTERVAL_MS)
        return cli_fail_usage(cli, "--interval must be a time of %dms or more", MIN_INTERVAL_MS);
    sampler->interval = (interval->text ? interval->number : DEFAULT_INTERVAL_MS) * 1000;
    sampler->may_back_off = !interval->text;
    return 0;
}

static int show(struct cli *cli, struct top_sampler *sampler, struct top_view *view) {
    text_use_utf8();
#ifdef HAVE_NCURSES
    const struct option_value *options = cli->options;
    int status;
    if (!options[OPTION_JSON].text && !options[OPTION_COUNT].text && !options[OPTION_LIMIT].text &&
        isatty(STDIN_FILENO) && isatty(STDOUT_FILENO) && top_screen_run(cli, sampler, view, &status))
        return status;
#endif
    return print_snapshots(cli, sampler, view);
}

static int run_top(struct cli *cli) {
    struct top_sampler sampler = {0};
    struct top_view view = {.sample = &sampler.latest};
    int status = parse_options(cli, &sampler, &view);
    if (!status && !(status = cli_connect(cli)))
        status = show(cli, &sampler, &view);
    buffer_deinit(&view.entries);
    top_sampler_deinit(&sampler);
    return status;
}

const struct subcommand top_command = {
    .name = "top",
    .arguments = "",
    .summary = "Show the busiest isolates, clients and queues, live",
    .details = "In a terminal it takes the whole screen, and ? lists its keys. Otherwise, and with --count,\n"
               "--limit or --json, it prints a snapshot after each interval. A KEY is id, name, state,\n"
               "messages, in, out, cpu, queued, memory, kind or pid.",
    .options = {{OPTION_FILTER, "Only rows that pass, such as 'queued>0', or with this in their name"},
                {OPTION_SORT, "Sort by this key, or downwards by -KEY (default: -messages)"},
                {OPTION_LIMIT, "Rows in a snapshot (default: 40)"},
                {OPTION_INTERVAL, "Between samples (default: 1s, and up to 5s for a very large daemon)"},
                {OPTION_COUNT, "Exit after N snapshots"},
                {OPTION_JSON, "Print each snapshot as a line of JSON"}},
    .run = run_top,
};
