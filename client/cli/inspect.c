/* inspect: asks for a description, and lays it out for people. */
#include "client/cli/inspect.h"

#include "client/cli/arguments.h"
#include "client/cli/field.h"
#include "proto/utf8.h"
#include "proto/writer.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

static __attribute__((format(printf, 2, 3))) void say(struct buffer *text, const char *format, ...) {
    char words[160];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(words, sizeof words, format, arguments);
    va_end(arguments);
    buffer_append_text(text, words);
}

static uint64_t number(struct reader map, const char *key) {
    return field_token(map, key).uint;
}

static bool has(struct reader map, const char *key) {
    return field_token(map, key).type != TOKEN_NIL;
}

static void say_token(struct buffer *text, const struct token *token) {
    utf8_escape(text, token->bytes, token->size, "");
}

/* If there is text under the key: that, between the two others. */
static void say_text(struct buffer *text, const char *before, struct reader map, const char *key,
                     const char *after) {
    struct token token = field_token(map, key);
    if (token.type != TOKEN_STR)
        return;
    buffer_append_text(text, before);
    say_token(text, &token);
    buffer_append_text(text, after);
}

static void say_size(struct buffer *text, uint64_t bytes) {
    if (bytes < 1 << 10)
        say(text, "%" PRIu64 " B", bytes);
    else
        say(text, "%.1f %s", (double)bytes / (bytes < 1 << 20 ? 1 << 10 : 1 << 20),
            bytes < 1 << 20 ? "KiB" : "MiB");
}

static void say_label(struct buffer *text, const char *label) {
    say(text, "  %-12s", label);
}

static void say_handler(struct buffer *text, struct reader row) {
    say_text(text, "", row, "kind", " ");
    if (has(row, "id"))
        say(text, "%" PRIu64, number(row, "id"));
    say_text(text, has(row, "id") ? " (" : "", row, "name", has(row, "id") ? ")" : "");
}

struct rows {
    struct reader rest, row;
    uint32_t count, left;
};

static struct rows rows_of(struct reader map, const char *key) {
    struct rows rows = {0};
    struct token array;
    if (field_find_in(map, key, &rows.rest) && reader_expect(&rows.rest, &array, TOKEN_ARRAY))
        rows.count = rows.left = array.size;
    return rows;
}

static bool next_row(struct rows *rows) {
    const uint8_t *start = rows->rest.at;
    if (!rows->left || !reader_skip(&rows->rest))
        return false;
    rows->left--;
    rows->row = (struct reader){start, rows->rest.at};
    return true;
}

static void say_texts(struct buffer *text, struct reader map, const char *key, const char *first,
                      const char *between) {
    struct token token;
    for (struct rows rows = rows_of(map, key); next_row(&rows) && reader_next(&rows.row, &token);) {
        buffer_append_text(text, rows.left + 1 == rows.count ? first : between);
        say_token(text, &token);
    }
}

/* Nothing at all if it has no rows. `count_key` may give a greater number than there are rows. */
static void say_section(struct buffer *text, const char *title, struct reader map, const char *key,
                        const char *count_key, void (*say_row)(struct buffer *text, struct reader row)) {
    struct rows rows = rows_of(map, key);
    if (!rows.count)
        return;
    uint64_t count = count_key ? number(map, count_key) : 0;
    say(text, count > rows.count ? "\n%s (%" PRIu32 " of %" PRIu64 ")\n" : "\n%s\n", title, rows.count,
        count);
    while (next_row(&rows)) {
        say(text, "  ");
        say_row(text, rows.row);
        say(text, "\n");
    }
}

static void say_port(struct buffer *text, struct reader row) {
    say(text, has(row, "id") ? "%" PRIu64 : "a port", number(row, "id"));
    say_text(text, " \"", row, "label", "\"");
    say_texts(text, row, "names", ", named ", " and ");
    say(text, ", %" PRIu64 " queued, %" PRIu64 " received", number(row, "queued"), number(row, "received"));
    say_text(text, ", opened at ", row, "opened_at", "");
}

static void say_timer(struct buffer *text, struct reader row) {
    say(text, "in %" PRIu64 " ms", number(row, "due_ms"));
    say_text(text, ", at ", row, "at", "");
}

static void say_socket(struct buffer *text, struct reader row) {
    say_text(text, "", row, "kind", "");
    say_text(text, " on ", row, "address", "");
    say_text(text, " with ", row, "remote", "");
}

static void say_message(struct buffer *text, struct reader row) {
    say_text(text, "", row, "kind", "");
    say(text, number(row, "sender") ? " from %" PRIu64 : " from the daemon", number(row, "sender"));
    say_text(text, " to ", row, "to", "");
    say(text, ", ");
    say_size(text, number(row, "size"));
    say_text(text, ": ", row, "excerpt", "");
}

static void say_wait(struct buffer *text, struct reader row) {
    struct token why = field_token(row, "for");
    uint64_t count = number(row, "count");
    if (token_equals(&why, "name")) {
        say_text(text, "the name ", row, "to", ", which nobody holds");
    } else if (token_equals(&why, "child")) {
        say(text, "the result of iso.run");
    } else {
        say_handler(text, row);
        say(text,
            token_equals(&why, "room") ? ", for room in a full mailbox"
            : count == 1               ? ", for the answer to a call"
                                       : ", for the answers to %" PRIu64 " calls",
            count);
        say_text(text, " (sent to ", row, "to", ")");
    }
}

static void say_stack(struct buffer *text, struct reader row) {
    say_text(text, "", row, "state", "");
    if (has(row, "sender"))
        say(text, ", on a message from %" PRIu64, number(row, "sender"));
    say_texts(text, row, "frames", "\n    ", "\n    ");
}

static void say_holder(struct buffer *text, struct reader row) {
    say_handler(text, row);
    if (has(row, "work"))
        say(text, ", %" PRIu64 " unfinished", number(row, "work"));
    if (number(row, "concurrency"))
        say(text, ", concurrency %" PRIu64, number(row, "concurrency"));
    if (number(row, "missed"))
        say(text, ", %" PRIu64 " missed", number(row, "missed"));
}

static void say_cycle(struct buffer *text, struct reader map) {
    struct rows rows = rows_of(map, "cycle");
    if (!rows.count)
        return;
    say(text, "\nA cycle of waits, which only a timeout may end\n  ");
    while (next_row(&rows)) {
        say_handler(text, rows.row);
        say(text, " -> ");
    }
    rows = rows_of(map, "cycle");
    next_row(&rows);
    say_handler(text, rows.row);
    say(text, "\n");
}

static void say_fact(struct buffer *text, const char *label, struct reader map, const char *key) {
    struct token token = field_token(map, key);
    if (token.type == TOKEN_NIL)
        return;
    say_label(text, label);
    if (token.type == TOKEN_STR)
        say_token(text, &token);
    else
        say(text, "%" PRIu64 "%s", token.uint, strstr(key, "_ms") ? " ms" : "");
    say(text, "\n");
}

static void say_use(struct buffer *text, struct reader map, const char *used, const char *limit) {
    say_size(text, number(map, used));
    say(text, " of ");
    say_size(text, number(map, limit));
    say(text, "\n");
}

static void say_facts(struct buffer *text, struct reader map) {
    say_handler(text, map);
    say(text, "\n");
    static const char *const plain[] = {"state", "runtime", "path", "group", "pid", "uid", "transport"};
    for (size_t index = 0; index < sizeof plain / sizeof *plain; index++)
        say_fact(text, plain[index], map, plain[index]);
    if (has(map, "parent")) {
        say_label(text, "parent");
        say(text, number(map, "parent") ? "%" PRIu64 : "the daemon", number(map, "parent"));
        say_text(text, " (", map, "parent_name", ")");
        say(text, "\n");
    }
    if (has(map, "memory")) {
        say_label(text, "memory");
        say_use(text, map, "memory", "memory_limit");
    }
    say_fact(text, "cpu", map, "cpu_ms");
    say_fact(text, "restarts", map, "restarts");
    say_fact(text, "last error", map, "last_error");
    say_fact(text, "received", map, "received");
    say_fact(text, "sent", map, "sent");
    if (has(map, "queued")) {
        say_label(text, "queued");
        say(text, "%" PRIu64 ", in ", number(map, "queued"));
        say_use(text, map, "queued_bytes", "mailbox_size");
    }
}

static void say_registration(struct buffer *text, struct reader name) {
    say_text(text, "the name ", name, "name", has(name, "kind") ? "" : ", which nobody holds\n");
    say_text(text, ": ", name, "kind", "");
    say_text(text, ", provided by ", name, "provider", "");
    if (has(name, "kind"))
        say(text, ", %" PRIu64 " waiting at the name\n", number(name, "queued"));
    struct token kind = field_token(name, "kind");
    if (!token_equals(&kind, "single")) /* whose holder comes next */
        say_section(text, "Held by", name, "holders", "holder_count", say_holder);
    say_section(text, "Looked up by", name, "looked_up_by", NULL, say_handler);
}

static void say_all(struct buffer *text, struct reader map) {
    struct reader part;
    if (field_find_in(map, "registration", &part))
        say_registration(text, part);
    if (field_find_in(map, "port", &part)) {
        say(text, "port ");
        say_port(text, part);
        say(text, "\n");
    }
    if (!has(map, "kind"))
        return;
    if (text->size)
        say(text, "\n");
    say_facts(text, map);
    say_cycle(text, map);
    say_section(text, "Waits on", map, "waits_on", NULL, say_wait);
    say_section(text, "Waited on by", map, "waited_on_by", NULL, say_wait);
    struct token runtime = field_token(map, "runtime");
    if (token_equals(&runtime, "lua") && !has(map, "stack_count"))
        say(text, "\nStacks\n  unknown: the isolate did not get to describe itself within a second\n");
    say_section(text, "Stacks", map, "stacks", "stack_count", say_stack);
    say_section(text, "Queue", map, "queue", "queued", say_message);
    say_section(text, "Ports", map, "ports", "port_count", say_port);
    say_section(text, "Timers", map, "timers", "timer_count", say_timer);
    say_section(text, "Sockets", map, "sockets", "socket_count", say_socket);
}

static int ask(struct session *session, iso_address subject, bool waits, iso_message **answer) {
    scoped_buffer params = {0};
    write_map(&params, 2);
    write_text(&params, "wait");
    write_bool(&params, waits);
    write_text(&params, subject.name ? "name" : "id");
    if (subject.name)
        write_text(&params, subject.name);
    else
        write_uint(&params, subject.port);
    return params.failed
               ? ISO_E_LIMIT
               : iso_request(session->client, "inspect", params.data, params.size, ISO_DEFAULT, answer);
}

/* An isolate that does not answer is described from outside, without its stacks. */
static int fetch(struct session *session, const char *target, iso_message **answer) {
    iso_address subject;
    int status = arguments_address(session, target, &subject);
    if (status || (status = session_connect(session)))
        return status;
    int result = ask(session, subject, true, answer);
    if (result == ISO_E_TIMEOUT) {
        iso_message_free(*answer);
        result = ask(session, subject, false, answer);
    }
    return session_check(session, result);
}

int inspect_describe(struct session *session, const char *target, struct buffer *text) {
    scoped_message answer = NULL;
    int status = fetch(session, target, &answer);
    if (status)
        return status;
    scoped_buffer lines = {0};
    say_all(&lines, field_reader(answer));
    buffer_append(text, lines.data, lines.size);
    return lines.failed || text->failed ? session_fail_no_memory(session) : 0;
}

static int run_inspect(struct session *session) {
    if (!session->options[OPTION_JSON].text)
        return inspect_describe(session, session->arguments[0], &session->output);
    scoped_message answer = NULL;
    int status = fetch(session, session->arguments[0], &answer);
    return status ? status : session_print_message(session, answer);
}

const struct command inspect_command = {
    .name = "inspect",
    .arguments = "X",
    .fewest = 1,
    .most = 1,
    .summary = "Show what an isolate, client, port or name is doing",
    .details =
        "X is an id, or what a name, an isolate or a client is called. For a name or a port, its holder is\n"
        "shown too: its state, its queue, whom it waits on, who waits on it, and its Lua stacks.",
    .options = {{OPTION_JSON, "Print one object, with every field"}},
    .run = run_inspect,
};
