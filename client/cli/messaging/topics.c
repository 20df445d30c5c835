/* The commands subscribe and retained, which print each message with its name. */
#include "client/cli/base/pattern_hints.h"
#include "client/cli/base/signals.h"
#include "client/cli/messaging/printer.h"
#include "proto/units.h"
#include "proto/writer.h"

#include <inttypes.h>
#include <limits.h>

/* `name` is NULL for a message that was sent to the port's id. */
static int append_name(struct cli *cli, const char *name) {
    scoped_buffer packed = {0};
    if (name)
        write_text(&packed, name);
    else
        write_nil(&packed);
    return packed.failed ? cli_fail_no_memory(cli)
                         : cli_append_json(cli, reader_of(packed.data, packed.size));
}

/* The fields are converted apart, since a message may be nested as deeply as JSON may be here. */
static int append_named_message(struct cli *cli, const iso_message *message) {
    struct buffer *out = &cli->output;
    buffer_append_text(out, "{\"name\":");
    int status = append_name(cli, iso_message_name(message));
    if (!status && !is_miss_report(message)) {
        buffer_append_text(out, ",\"message\":");
        status = cli_append_json(cli, message_reader(message));
    }
    if (iso_message_is_retained(message))
        append_format(out, ",\"retained\":true,\"published_ms\":%" PRIu64, iso_message_published_ms(message));
    if (iso_message_missed(message))
        append_format(out, ",\"missed\":%" PRIu64, iso_message_missed(message));
    buffer_append_text(out, "}");
    return status;
}

/* ---- subscribe ---- */

static void drop_repeated_arguments(struct cli *cli) {
    char **words = cli->arguments;
    int kept = 0;
    for (int index = 0; index < cli->argument_count; index++) {
        int earlier = 0;
        while (earlier < kept && strcmp(words[earlier], words[index]) != 0)
            earlier++;
        if (earlier == kept)
            words[kept++] = words[index];
    }
    words[cli->argument_count = kept] = NULL;
}

static int run_subscribe(struct cli *cli) {
    drop_repeated_arguments(cli);
    cli->connect_flags = ISO_RECONNECT;
    signals_interrupt_on_stop();
    struct named_port port;
    int status = named_port_subscribe(cli, &port, "subscribe", (size_t)cli->argument_count);
    if (status)
        return status;
    port.misses_have_lines = true;
    print_warning("subscribed to %s%s", port.name, port.others);
    return printer_run(cli, &port, append_named_message, &(struct buffer){0});
}

const struct subcommand subscribe_command = {
    .name = "subscribe",
    .arguments = "PATTERN...",
    .min_args = 1,
    .max_args = INT_MAX,
    .summary = "Print retained values, and then what is published",
    .details =
        "A PATTERN is a name in which * stands for any run of characters. Quote it, as in 'site.*'.\n"
        "Each message is one line, {\"name\": ..., \"message\": ...}. A retained value also has\n"
        "\"retained\": true and \"published_ms\". If messages were missed, \"missed\" has their number.\n"
        "Standard error says when it is subscribed. If the daemon restarts, it connects again.",
    .options = {{OPTION_COUNT, "Exit after this many messages, including retained values"}},
    .run = run_subscribe,
};

/* ---- retained ---- */

struct value_printer {
    struct cli *cli;
    uint64_t count;
};

/* Returns an exit status, which is never negative, so the caller can tell it from the library's errors. */
static int print_value(const iso_message *value, void *context) {
    struct value_printer *printer = context;
    printer->count++;
    int status = append_named_message(printer->cli, value);
    return status ? status : cli_end_line(printer->cli);
}

static int clear_values(struct cli *cli, const char *pattern) {
    struct value_printer printer = {.cli = cli};
    uint64_t cleared;
    int result = iso_clear_retained(cli->client, pattern, print_value, &printer, &cleared);
    int output_status = result > 0 ? result : cli_flush(cli), status = cli_check(cli, result);
    uint64_t hidden = cleared - printer.count;
    if (output_status)
        print_warning("cleared %" PRIu64 " value%s, but could not print them all%s", cleared, plural(cleared),
                      result ? "; others may remain" : "");
    else if (hidden)
        print_warning("cleared %" PRIu64 " value%s that this user may not read", hidden, plural(hidden));
    else if (!cleared && !status)
        print_warning("cleared nothing: this daemon keeps no retained value that matches %s", pattern);
    return status ? status : output_status;
}

static int run_retained(struct cli *cli) {
    const char *pattern = cli->arguments[0];
    print_pattern_hints((const char *const *)cli->arguments, 1);
    int status = cli_connect(cli);
    if (status)
        return status;
    if (cli->options[OPTION_CLEAR].text)
        return clear_values(cli, pattern);
    int result = iso_read_retained(cli->client, pattern, print_value, &(struct value_printer){.cli = cli});
    return result > 0 ? result : cli_check(cli, result);
}

const struct subcommand retained_command = {
    .name = "retained",
    .arguments = "PATTERN",
    .min_args = 1,
    .max_args = 1,
    .summary = "Print retained values, or clear them",
    .details = "PATTERN is a name in which * stands for any run of characters. Quote it, as in 'site.*'.\n"
               "The lines are those of subscribe, in the order of the names.",
    .options = {{OPTION_CLEAR, "Remove the values, and print those that were removed"}},
    .run = run_retained,
};
