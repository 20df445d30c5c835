/* The command inspect: requests a description from the daemon, and formats it as text. */
#include "client/cli/inspect/inspect.h"

#include "client/cli/base/arguments.h"
#include "proto/writer.h"

#include <inttypes.h>

static uint64_t get_uint(struct reader map, const char *key) {
    return map_get(map, key).uint;
}

static bool has_key(struct reader map, const char *key) {
    return map_get(map, key).type != TOKEN_NIL;
}

/* If `map` has a string under `key`, appends that string between `prefix` and `suffix`. */
static void append_field(struct buffer *out, const char *prefix, struct reader map, const char *key,
                         const char *suffix) {
    struct token token = map_get(map, key);
    append_token(out, prefix, &token);
    buffer_append_text(out, token.type == TOKEN_STR ? suffix : "");
}

static void append_size(struct buffer *out, uint64_t bytes) {
    if (bytes < 1 << 10)
        append_format(out, "%" PRIu64 " B", bytes);
    else if (bytes >= 1 << 30)
        append_format(out, "%.1f GiB", (double)bytes / (1 << 30));
    else
        append_format(out, "%.1f %s", (double)bytes / (bytes < 1 << 20 ? 1 << 10 : 1 << 20),
                      bytes < 1 << 20 ? "KiB" : "MiB");
}

static void append_label(struct buffer *out, const char *label) {
    append_format(out, "  %-12s", label);
}

static void append_actor(struct buffer *out, struct reader row) {
    append_field(out, "", row, "kind", " ");
    if (has_key(row, "id"))
        append_format(out, "%" PRIu64, get_uint(row, "id"));
    append_field(out, has_key(row, "id") ? " (" : "", row, "name", has_key(row, "id") ? ")" : "");
}

/* Appends the strings of the array under `key`: the first after `prefix`, the others after `separator`. */
static void append_list(struct buffer *out, struct reader map, const char *key, const char *prefix,
                        const char *separator) {
    struct reader items = map_get_array(map, key);
    for (struct token item; reader_next(&items, &item); prefix = separator)
        append_token(out, prefix, &item);
}

/* Appends a title and the rows under `key`, unless there are no rows. The daemon may have left rows out, so
 * the title also gives the total under `total_key`, if that is greater. */
static void append_section(struct buffer *out, const char *title, struct reader map, const char *key,
                           const char *total_key, void (*append_row)(struct buffer *out, struct reader row)) {
    struct reader rows = map_get_array(map, key);
    if (!reader_left(&rows))
        return;
    uint32_t shown = map_get(map, key).size;
    uint64_t total = total_key ? get_uint(map, total_key) : 0;
    append_format(out, total > shown ? "\n%s (%" PRIu32 " of %" PRIu64 ")\n" : "\n%s\n", title, shown, total);
    for (struct reader row; next_value(&rows, &row);) {
        buffer_append_text(out, "  ");
        append_row(out, row);
        buffer_append_text(out, "\n");
    }
}

static void append_port(struct buffer *out, struct reader row) {
    append_format(out, has_key(row, "id") ? "%" PRIu64 : "a port", get_uint(row, "id"));
    append_field(out, " \"", row, "label", "\"");
    append_list(out, row, "names", ", named ", " and ");
    append_format(out, ", %" PRIu64 " queued, %" PRIu64 " received", get_uint(row, "queued"),
                  get_uint(row, "received"));
    append_field(out, ", opened at ", row, "opened_at", "");
}

static void append_timer(struct buffer *out, struct reader row) {
    append_format(out, "in %" PRIu64 " ms", get_uint(row, "due_ms"));
    append_field(out, ", at ", row, "at", "");
}

static void append_socket(struct buffer *out, struct reader row) {
    append_field(out, "", row, "kind", "");
    append_field(out, " on ", row, "address", "");
    append_field(out, " with ", row, "remote", "");
}

static void append_message(struct buffer *out, struct reader row) {
    if (has_key(row, "job")) {
        append_format(out, "job %" PRIu64, get_uint(row, "job"));
        append_field(out, " of ", row, "to", "");
    } else {
        append_field(out, "", row, "kind", "");
        append_format(out, get_uint(row, "sender") ? " from %" PRIu64 : " from the daemon",
                      get_uint(row, "sender"));
        append_field(out, " to ", row, "to", "");
    }
    buffer_append_text(out, ", ");
    append_size(out, get_uint(row, "size"));
    append_field(out, ": ", row, "excerpt", "");
}

static void append_wait(struct buffer *out, struct reader row) {
    struct token why = map_get(row, "for");
    uint64_t count = get_uint(row, "count");
    if (token_equals(&why, "name")) {
        append_field(out, "the name ", row, "to", ", which nobody holds");
    } else if (token_equals(&why, "child")) {
        buffer_append_text(out, "the result of iso.run");
    } else {
        append_actor(out, row);
        append_format(out,
                      token_equals(&why, "room") ? ", for room in a full mailbox"
                      : count == 1               ? ", for the answer to a call"
                                                 : ", for the answers to %" PRIu64 " calls",
                      count);
        append_field(out, " (sent to ", row, "to", ")");
    }
}

static void append_stack(struct buffer *out, struct reader row) {
    append_field(out, "", row, "state", "");
    if (has_key(row, "sender"))
        append_format(out, ", on a message from %" PRIu64, get_uint(row, "sender"));
    append_list(out, row, "frames", "\n    ", "\n    ");
}

static void append_subscriber(struct buffer *out, struct reader row) {
    append_actor(out, row);
    if (get_uint(row, "missed"))
        append_format(out, ", %" PRIu64 " missed", get_uint(row, "missed"));
}

static void append_holder(struct buffer *out, struct reader row) {
    append_actor(out, row);
    if (has_key(row, "work"))
        append_format(out, ", %" PRIu64 " unfinished", get_uint(row, "work"));
    if (get_uint(row, "concurrency"))
        append_format(out, ", concurrency %" PRIu64, get_uint(row, "concurrency"));
}

static void append_cycle(struct buffer *out, struct reader map) {
    struct reader rows = map_get_array(map, "cycle"), first, row;
    if (!next_value(&rows, &first))
        return;
    buffer_append_text(out, "\nA cycle of waits, which only a timeout may end\n  ");
    row = first;
    do {
        append_actor(out, row);
        buffer_append_text(out, " -> ");
    } while (next_value(&rows, &row));
    append_actor(out, first);
    buffer_append_text(out, "\n");
}

static void append_property(struct buffer *out, const char *label, struct reader map, const char *key) {
    struct token token = map_get(map, key);
    if (token.type == TOKEN_NIL)
        return;
    append_label(out, label);
    if (token.type == TOKEN_STR)
        append_token(out, "", &token);
    else
        append_format(out, "%" PRIu64 "%s", token.uint, strstr(key, "_ms") ? " ms" : "");
    buffer_append_text(out, "\n");
}

/* Appends each frame on a line of its own, below the error. A frame follows a newline and a tab. */
static void append_traceback(struct buffer *out, struct token traceback) {
    if (traceback.type != TOKEN_STR)
        return;
    const uint8_t *end = traceback.bytes + traceback.size;
    for (const uint8_t *at = memmem(traceback.bytes, traceback.size, "\n\t", 2), *next; at; at = next) {
        at += 2;
        next = memmem(at, (size_t)(end - at), "\n\t", 2);
        struct token frame = {.type = TOKEN_STR, .bytes = at, .size = (uint32_t)((next ? next : end) - at)};
        append_label(out, "");
        append_token(out, "  ", &frame);
        buffer_append_text(out, "\n");
    }
}

static void append_usage(struct buffer *out, struct reader map, const char *used, const char *limit) {
    append_size(out, get_uint(map, used));
    buffer_append_text(out, " of ");
    append_size(out, get_uint(map, limit));
    buffer_append_text(out, "\n");
}

static void append_words(struct buffer *out, struct reader map, const char *key) {
    if (!map_get(map, key).size)
        return;
    append_label(out, key);
    append_list(out, map, key, "", " ");
    buffer_append_text(out, "\n");
}

static void append_instance(struct buffer *out, struct reader row) {
    append_format(out, "%" PRIu64, get_uint(row, "instance"));
    append_field(out, ": ", row, "state", "");
    if (has_key(row, "pid"))
        append_format(out, ", pid %" PRIu64, get_uint(row, "pid"));
    struct reader clients = map_get_array(row, "clients");
    for (struct token id; reader_next(&clients, &id);)
        append_format(out, ", client %" PRIu64, id.uint);
    append_field(out, ", last error: ", row, "cause", "");
}

static void append_properties(struct buffer *out, struct reader map) {
    append_actor(out, map);
    buffer_append_text(out, "\n");
    static const char *const plain[] = {"state",   "runtime", "path", "group",
                                        "program", "pid",     "uid",  "transport"};
    for (size_t index = 0; index < sizeof plain / sizeof *plain; index++)
        append_property(out, plain[index], map, plain[index]);
    append_words(out, map, "command");
    append_words(out, map, "provides");
    if (has_key(map, "parent")) {
        append_label(out, "parent");
        append_format(out, get_uint(map, "parent") ? "%" PRIu64 : "the daemon", get_uint(map, "parent"));
        append_field(out, " (", map, "parent_name", ")");
        buffer_append_text(out, "\n");
    }
    if (has_key(map, "memory")) {
        append_label(out, "memory");
        append_usage(out, map, "memory", "memory_limit");
    }
    if (has_key(map, "held_back_by")) {
        append_label(out, "held back");
        append_field(out, "by the limit ", map, "held_back_by",
                     ": it starts no new handler until suspended ones end\n");
    }
    append_property(out, "store", map, "store");
    append_property(out, "cpu", map, "cpu_ms");
    append_property(out, "restarts", map, "restarts");
    append_property(out, "last error", map, "last_error");
    append_traceback(out, map_get(map, "last_traceback"));
    append_property(out, "received", map, "received");
    append_property(out, "sent", map, "sent");
    if (has_key(map, "queued")) {
        append_label(out, "queued");
        append_format(out, "%" PRIu64 ", in ", get_uint(map, "queued"));
        append_usage(out, map, "queued_bytes", "mailbox_size");
    }
}

static void append_running_job(struct buffer *out, struct reader row) {
    append_format(out, "job %" PRIu64 ", attempt %" PRIu64 ", at worker %" PRIu64 " for %" PRIu64 " ms",
                  get_uint(row, "id"), get_uint(row, "attempt"), get_uint(row, "worker"),
                  get_uint(row, "running_ms"));
}

static void append_queue(struct buffer *out, struct reader map) {
    append_actor(out, map);
    buffer_append_text(out, "\n");
    append_property(out, "unavailable", map, "unavailable");
    if (has_key(map, "unavailable"))
        return;
    static const char *const counts[] = {"waiting", "running", "failed", "enqueued", "completed"};
    for (size_t index = 0; index < sizeof counts / sizeof *counts; index++)
        append_property(out, counts[index], map, counts[index]);
    append_property(out, "oldest", map, "oldest_ms");
    append_label(out, "size");
    append_usage(out, map, "bytes", "max_size");
    append_property(out, "attempts", map, "attempts");
    append_property(out, "backoff", map, "backoff_ms");
    if (get_uint(map, "timeout_ms"))
        append_property(out, "timeout", map, "timeout_ms");
    append_property(out, "keep", map, "keep_ms");
    append_label(out, "ordered");
    buffer_append_text(out, map_get(map, "ordered").boolean ? "yes\n" : "no\n");
    append_words(out, map, "capture");
    append_section(out, "Running", map, "running_jobs", "running", append_running_job);
}

static void append_registration(struct buffer *out, struct reader name) {
    append_field(out, "the name ", name, "name", has_key(name, "kind") ? "" : ", which nobody holds\n");
    append_field(out, ": ", name, "kind", "");
    append_field(out, ", provided by ", name, "provider", "");
    if (has_key(name, "kind"))
        append_format(out, has_key(name, "queued") ? ", %" PRIu64 " waiting at the name\n" : "\n",
                      get_uint(name, "queued"));
    struct token kind = map_get(name, "kind");
    if (!token_equals(&kind, "single")) /* a single name's holder is described in full below */
        append_section(out, token_equals(&kind, "queue") ? "Workers" : "Held by", name, "holders",
                       "holder_count", append_holder);
    append_section(out, "Looked up by", name, "looked_up_by", NULL, append_actor);
}

/* Returns false, and appends nothing, unless the name is a topic or a pattern. No message waits at either. */
static bool append_topic(struct buffer *out, struct reader name) {
    struct token kind = map_get(name, "kind");
    bool is_pattern = token_equals(&kind, "pattern");
    if (!is_pattern && !token_equals(&kind, "topic"))
        return false;
    append_field(out, is_pattern ? "the pattern " : "the name ", name, "name", is_pattern ? "" : ": topic");
    append_field(out, ", provided by ", name, "provider", "");
    buffer_append_text(out, "\n");
    append_section(out, "Subscribers", name, "holders", "holder_count", append_subscriber);
    return true;
}

static void append_description(struct buffer *out, struct reader map) {
    struct reader registration = map_find(map, "registration"), port = map_find(map, "port");
    if (append_topic(out, registration))
        return;
    if (registration.at)
        append_registration(out, registration);
    if (port.at) {
        buffer_append_text(out, "port ");
        append_port(out, port);
        buffer_append_text(out, "\n");
    }
    if (!has_key(map, "kind"))
        return;
    if (out->size)
        buffer_append_text(out, "\n");
    struct token kind = map_get(map, "kind");
    (token_equals(&kind, "queue") ? append_queue : append_properties)(out, map);
    append_section(out, "Instances", map, "instances", "instance_count", append_instance);
    append_cycle(out, map);
    append_section(out, "Waits on", map, "waits_on", NULL, append_wait);
    append_section(out, "Waited on by", map, "waited_on_by", NULL, append_wait);
    struct token runtime = map_get(map, "runtime");
    if (token_equals(&runtime, "lua") && !has_key(map, "stack_count"))
        append_format(out,
                      "\nStacks\n  unknown: the isolate did not get to describe itself within a second\n");
    append_section(out, "Stacks", map, "stacks", "stack_count", append_stack);
    append_section(out, "Queue", map, "queue", "queued", append_message);
    append_section(out, "Ports", map, "ports", "port_count", append_port);
    append_section(out, "Timers", map, "timers", "timer_count", append_timer);
    append_section(out, "Sockets", map, "sockets", "socket_count", append_socket);
}

static int request_description(struct cli *cli, iso_address subject, bool waits, iso_message **description) {
    scoped_buffer params = {0};
    write_map(&params, 2);
    write_text(&params, "wait");
    write_bool(&params, waits);
    arguments_write_address(&params, subject);
    return params.failed
               ? ISO_E_LIMIT
               : iso_request(cli->client, "inspect", params.data, params.size, ISO_DEFAULT, description);
}

/* Requests the description. If the isolate is too busy to answer, asks again without waiting for its
 * stacks. */
static int fetch_description(struct cli *cli, const char *target, iso_message **description) {
    iso_address subject;
    int status = arguments_address(cli, target, &subject);
    if (status || (status = cli_connect(cli)))
        return status;
    int result = request_description(cli, subject, true, description);
    if (result == ISO_E_TIMEOUT) {
        iso_message_free(*description);
        result = request_description(cli, subject, false, description);
    }
    return cli_check(cli, result);
}

int inspect_describe(struct cli *cli, const char *target, struct buffer *out) {
    scoped_message description = NULL;
    int status = fetch_description(cli, target, &description);
    if (status)
        return status;
    scoped_buffer lines = {0};
    append_description(&lines, message_reader(description));
    buffer_append(out, lines.data, lines.size);
    return lines.failed || out->failed ? cli_fail_no_memory(cli) : 0;
}

static int run_inspect(struct cli *cli) {
    if (!cli->options[OPTION_JSON].text)
        return inspect_describe(cli, cli->arguments[0], &cli->output);
    scoped_message description = NULL;
    int status = fetch_description(cli, cli->arguments[0], &description);
    return status ? status : cli_print_message(cli, description);
}

const struct subcommand inspect_command = {
    .name = "inspect",
    .arguments = "X",
    .min_args = 1,
    .max_args = 1,
    .summary = "Show what an isolate, program, client, port, name or queue is doing",
    .details =
        "X is an id, or what a name, an isolate, a program or a client is called. For a name or a port,\n"
        "its holder is shown too: its state, its queue, whom it waits on, who waits on it, and its Lua\n"
        "stacks.",
    .options = {{OPTION_JSON, "Print one object, with every field"}},
    .run = run_inspect,
};
