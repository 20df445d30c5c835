#include "client/cli/trace/event.h"

#include "proto/json.h"

#include <inttypes.h>
#include <time.h>

enum { EXCERPT_WIDTH = 100, BILLION = 1000000000 };

static struct token *field_for_key(struct trace_event_view *event, const struct token *key) {
#define MATCH(field)               \
    if (token_equals(key, #field)) \
    return &event->field
    if (token_equals(key, "event"))
        return &event->kind;
    MATCH(time_ns);
    MATCH(name);
    MATCH(method);
    MATCH(port);
    MATCH(serial);
    MATCH(call);
    MATCH(duration_ns);
    MATCH(label);
    MATCH(reason);
    MATCH(code);
    MATCH(failure);
    MATCH(cause);
    MATCH(size);
    MATCH(count);
    MATCH(job);
    MATCH(attempt);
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

void actor_describe(struct buffer *out, struct reader actor) {
    struct token kind = map_get(actor, "kind"), name = map_get(actor, "name");
    if (token_equals(&kind, "topic")) { /* as a sender; describe_address words it as a receiver */
        buffer_append_text(out, "retained value");
        return;
    }
    append_token(out, "", &kind);
    if (token_equals(&kind, "name") || token_equals(&kind, "queue")) {
        append_token(out, " ", &name);
    } else if (!token_equals(&kind, "daemon")) {
        append_format(out, " %" PRIu64, map_get(actor, "id").uint);
        append_token(out, " (", &name);
        if (token_equals(&kind, "client"))
            append_format(out, "%spid %" PRIu64 ")", name.type ? ", " : " (", map_get(actor, "pid").uint);
        else if (name.type)
            buffer_append_text(out, ")");
    }
}

/* Appends the start of the event's message, as JSON. */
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
    if (token_equals(&receiver_kind, "topic")) {
        buffer_append_text(out, " -> topic");
        append_token(out, " ", &event->name);
        return;
    }
    if (event->to.at) {
        buffer_append_text(out, " -> ");
        actor_describe(out, event->to);
    }
    if (token_equals(&receiver_kind, "name") || token_equals(&receiver_kind, "queue") || event->job.type)
        return;
    append_token(out, event->to.at ? " at " : " -> ", &event->name);
    if (!event->name.type && event->port.type)
        append_format(out, " %s port %" PRIu64, event->to.at ? "at" : "->", event->port.uint);
}

static void describe_subject(struct buffer *out, const struct trace_event_view *event) {
    if (token_equals(&event->kind, "opened") || token_equals(&event->kind, "closed")) {
        append_format(out, "port %" PRIu64 " of ", event->port.uint);
        actor_describe(out, event->to);
        append_token(out, ", labelled ", &event->label);
        append_token(out, ", named ", &event->name);
    } else if (token_equals(&event->kind, "started") || token_equals(&event->kind, "ended")) {
        actor_describe(out, event->to);
        if (event->from.at) {
            buffer_append_text(out, " by ");
            actor_describe(out, event->from);
        }
    } else if ((token_equals(&event->kind, "failed") || event->job.type) && !event->from.at) {
        actor_describe(out, event->to);
    } else {
        describe_address(out, event);
    }
}

void trace_event_describe(struct buffer *out, const struct trace_event_view *event) {
    describe_subject(out, event);
    append_token(out, ", method ", &event->method);
    if (event->job.type) {
        append_format(out, ", job %" PRIu64, event->job.uint);
        if (event->attempt.type)
            append_format(out, ", attempt %" PRIu64, event->attempt.uint);
    } else if (event->call.type || event->serial.type) {
        buffer_append_text(out, event->call.type ? ", call" : ",");
        if (event->serial.type)
            append_format(out, " #%" PRIu64, event->serial.uint);
    }
    if (event->duration_ns.type) {
        buffer_append_text(out, token_equals(&event->kind, "handled") ? " in " : " after ");
        append_duration(out, event->duration_ns.uint);
    }
    if (event->count.uint > 1)
        append_format(out, ", %" PRIu64 " times", event->count.uint);
    append_token(out, ": ", &event->reason);
    append_token(out, ": ", &event->code);
    append_token(out, ": ", &event->failure);
    append_token(out, ": ", &event->cause);
    if (event->message.type || event->excerpt.type) {
        buffer_append_text(out, ": ");
        append_excerpt(out, event);
    }
}

/* localtime_r reads the time zone only once, but a trace may run for days. tzset costs a system call, so it
 * is called only when the second changes. */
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
    append_token(out, " ", &event->kind);
    append_format(out, "%*s", event->kind.size < 8 ? 8 - (int)event->kind.size : 1, "");
    trace_event_describe(out, event);
}

int trace_event_append_json(struct cli *cli, const struct trace_event_view *event) {
    struct buffer *out = &cli->output;
    struct reader pairs = event->map;
    struct token key, packed;
    size_t start = out->size;
    reader_next(&pairs, &key);
    const uint8_t *key_start = pairs.at;
    for (struct reader value; next_pair(&pairs, &key, &value); key_start = pairs.at) {
        buffer_append_text(out, out->size == start ? "{" : ",");
        int status = cli_append_json(cli, (struct reader){key_start, value.at});
        buffer_append_text(out, ":");
        if ((token_equals(&key, "message") || token_equals(&key, "excerpt")) &&
            reader_expect(&value, &packed, TOKEN_BIN))
            value = reader_of(packed.bytes, packed.size);
        if (status || (status = cli_append_json(cli, value))) {
            buffer_truncate(out, start);
            return status;
        }
    }
    buffer_append_text(out, "}");
    return 0;
}
