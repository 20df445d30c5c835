#include "client/cli/trace/event.h"

#include "proto/json.h"
#include "proto/utf8.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <time.h>

enum { EXCERPT_WIDTH = 100, BILLION = 1000000000 };

void append_format(struct buffer *out, const char *format, ...) {
    char text[256];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    buffer_append_text(out, text);
}

static bool next_pair(struct reader *pairs, struct token *key, struct reader *value) {
    if (!reader_expect(pairs, key, TOKEN_STR))
        return false;
    value->at = pairs->at;
    bool is_whole = reader_skip(pairs);
    value->end = pairs->at;
    return is_whole;
}

static struct token *field_for_key(struct trace_event_view *event, const struct token *key) {
#define MATCH(field)               \
    if (token_equals(key, #field)) \
    return &event->field
    MATCH(event);
    MATCH(time_ns);
    MATCH(name);
    MATCH(port);
    MATCH(serial);
    MATCH(call);
    MATCH(duration_ns);
    MATCH(label);
    MATCH(reason);
    MATCH(code);
    MATCH(cause);
    MATCH(size);
    MATCH(count);
    MATCH(message);
    MATCH(excerpt);
#undef MATCH
    return NULL;
}

struct trace_event_view trace_event_parse(struct reader map) {
    struct trace_event_view event = {.map = map};
    struct token key, *field;
    reader_next(&map, &key);
    for (struct reader value; next_pair(&map, &key, &value);) {
        if ((field = field_for_key(&event, &key)))
            reader_next(&value, field);
        else if (token_equals(&key, "sender") || token_equals(&key, "parent"))
            event.from = value;
        else if (token_equals(&key, "receiver") || token_equals(&key, "owner") ||
                 token_equals(&key, "isolate"))
            event.to = value;
    }
    return event;
}

static void append_text(struct buffer *out, const char *before, const struct token *text) {
    if (text->type != TOKEN_STR)
        return;
    buffer_append_text(out, before);
    utf8_escape(out, text->bytes, text->size, "");
}

void actor_describe(struct buffer *out, struct reader actor) {
    struct token kind = map_get(actor, "kind"), name = map_get(actor, "name");
    append_text(out, "", &kind);
    if (token_equals(&kind, "name")) {
        append_text(out, " ", &name);
    } else if (!token_equals(&kind, "daemon")) {
        append_format(out, " %" PRIu64, map_get(actor, "id").uint);
        append_text(out, " (", &name);
        if (token_equals(&kind, "client"))
            append_format(out, "%spid %" PRIu64 ")", name.type ? ", " : " (", map_get(actor, "pid").uint);
        else if (name.type)
            buffer_append_text(out, ")");
    }
}

/* The start of its message, as JSON. */
static void append_excerpt(struct buffer *out, const struct trace_event_view *event) {
    const struct token *value = event->message.type ? &event->message : &event->excerpt;
    size_t start = out->size;
    if (value->type != TOKEN_BIN || json_from_message(out, value->bytes, value->size, &(struct fault){0}) < 0)
        return;
    bool is_long = out->size - start > EXCERPT_WIDTH;
    if (is_long)
        out->size = start + utf8_valid_prefix(out->data + start, EXCERPT_WIDTH);
    if (is_long || event->excerpt.type)
        append_format(out, "... (%" PRIu64 " bytes)", event->size.uint);
}

static void append_duration(struct buffer *out, uint64_t nanoseconds) {
    double unit = nanoseconds < 1000000 ? 1e3 : nanoseconds < BILLION ? 1e6 : 1e9;
    append_format(out, "%.1f%s", (double)nanoseconds / unit, unit == 1e3 ? "us" : unit == 1e6 ? "ms" : "s");
}

static void describe_address(struct buffer *out, const struct trace_event_view *event) {
    struct token receiver_kind = map_get(event->to, "kind");
    actor_describe(out, event->from);
    if (event->to.at) {
        buffer_append_text(out, " -> ");
        actor_describe(out, event->to);
    }
    if (token_equals(&receiver_kind, "name"))
        return;
    append_text(out, event->to.at ? " at " : " -> ", &event->name);
    if (!event->name.type && event->port.type)
        append_format(out, " %s port %" PRIu64, event->to.at ? "at" : "->", event->port.uint);
}

static void describe_subject(struct buffer *out, const struct trace_event_view *event) {
    if (token_equals(&event->event, "opened") || token_equals(&event->event, "closed")) {
        append_format(out, "port %" PRIu64 " of ", event->port.uint);
        actor_describe(out, event->to);
        append_text(out, ", labelled ", &event->label);
        append_text(out, ", named ", &event->name);
    } else if (token_equals(&event->event, "started") || token_equals(&event->event, "ended")) {
        actor_describe(out, event->to);
        if (event->from.at) {
            buffer_append_text(out, " by ");
            actor_describe(out, event->from);
        }
    } else {
        describe_address(out, event);
    }
}

void trace_event_describe(struct buffer *out, const struct trace_event_view *event) {
    describe_subject(out, event);
    if (event->call.type || event->serial.type)
        buffer_append_text(out, event->call.type ? ", call" : ",");
    if (event->serial.type)
        append_format(out, " #%" PRIu64, event->serial.uint);
    if (event->duration_ns.type) {
        buffer_append_text(out, token_equals(&event->event, "handled") ? " in " : " after ");
        append_duration(out, event->duration_ns.uint);
    }
    if (event->count.uint > 1)
        append_format(out, ", %" PRIu64 " times", event->count.uint);
    append_text(out, ": ", &event->reason);
    append_text(out, ": ", &event->code);
    append_text(out, ": ", &event->cause);
    if (event->message.type || event->excerpt.type) {
        buffer_append_text(out, ": ");
        append_excerpt(out, event);
    }
}

/* localtime_r reads the time zone only once, and a trace may run for days. Looking costs a system call. */
static bool local_time(time_t seconds, struct tm *parts) {
    static time_t checked_at;
    if (seconds != checked_at)
        tzset();
    checked_at = seconds;
    return localtime_r(&seconds, parts);
}

void trace_event_append_line(struct buffer *out, const struct trace_event_view *event,
                             const char *time_format) {
    char time[64] = "";
    struct tm parts;
    if (local_time((time_t)(event->time_ns.uint / BILLION), &parts))
        strftime(time, sizeof time, time_format, &parts);
    append_format(out, "%s.%06" PRIu64, time, event->time_ns.uint % BILLION / 1000);
    append_text(out, " ", &event->event);
    append_format(out, "%*s", event->event.size < 8 ? 8 - (int)event->event.size : 1, "");
    trace_event_describe(out, event);
}

int trace_event_append_json(struct cli *cli, const struct trace_event_view *event) {
    struct buffer *out = &cli->output;
    struct reader pairs = event->map;
    struct token key, packed;
    struct fault fault;
    size_t start = out->size;
    reader_next(&pairs, &key);
    const uint8_t *key_start = pairs.at;
    for (struct reader value; next_pair(&pairs, &key, &value); key_start = pairs.at) {
        buffer_append_text(out, out->size == start ? "{" : ",");
        int error = json_from_message(out, key_start, (size_t)(value.at - key_start), &fault);
        buffer_append_text(out, ":");
        if ((token_equals(&key, "message") || token_equals(&key, "excerpt")) &&
            reader_expect(&value, &packed, TOKEN_BIN))
            value = reader_of(packed.bytes, packed.size);
        if (error < 0 || json_from_message(out, value.at, reader_left(&value), &fault) < 0) {
            buffer_truncate(out, start);
            return cli_fail(cli, fault.code, "%s", fault.text);
        }
    }
    buffer_append_text(out, "}");
    return 0;
}
