#include "client/cli/occurrence.h"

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

static struct token *place_of(struct occurrence *occurrence, const struct token *key) {
#define TRY(field)                 \
    if (token_equals(key, #field)) \
    return &occurrence->field
    TRY(event);
    TRY(time_ns);
    TRY(name);
    TRY(port);
    TRY(serial);
    TRY(call);
    TRY(duration_ns);
    TRY(label);
    TRY(reason);
    TRY(code);
    TRY(cause);
    TRY(size);
    TRY(count);
    TRY(message);
    TRY(excerpt);
#undef TRY
    return NULL;
}

struct occurrence occurrence_of(struct reader map) {
    struct occurrence occurrence = {.map = map};
    struct token key, *place;
    reader_next(&map, &key);
    for (struct reader value; next_pair(&map, &key, &value);) {
        if ((place = place_of(&occurrence, &key)))
            reader_next(&value, place);
        else if (token_equals(&key, "sender") || token_equals(&key, "parent"))
            occurrence.from = value;
        else if (token_equals(&key, "receiver") || token_equals(&key, "owner") ||
                 token_equals(&key, "isolate"))
            occurrence.to = value;
    }
    return occurrence;
}

static void append_text(struct buffer *out, const char *before, const struct token *text) {
    if (text->type != TOKEN_STR)
        return;
    buffer_append_text(out, before);
    utf8_escape(out, text->bytes, text->size, "");
}

void party_describe(struct buffer *out, struct reader party) {
    struct token kind = field_token(party, "kind"), name = field_token(party, "name");
    append_text(out, "", &kind);
    if (token_equals(&kind, "name")) {
        append_text(out, " ", &name);
    } else if (!token_equals(&kind, "daemon")) {
        append_format(out, " %" PRIu64, field_token(party, "id").uint);
        append_text(out, " (", &name);
        if (token_equals(&kind, "client"))
            append_format(out, "%spid %" PRIu64 ")", name.type ? ", " : " (", field_token(party, "pid").uint);
        else if (name.type)
            buffer_append_text(out, ")");
    }
}

/* The start of its message, as JSON. */
static void append_excerpt(struct buffer *out, const struct occurrence *occurrence) {
    const struct token *value = occurrence->message.type ? &occurrence->message : &occurrence->excerpt;
    size_t start = out->size;
    if (value->type != TOKEN_BIN || json_from_message(out, value->bytes, value->size, &(struct fault){0}) < 0)
        return;
    bool is_long = out->size - start > EXCERPT_WIDTH;
    if (is_long)
        out->size = start + utf8_valid_prefix(out->data + start, EXCERPT_WIDTH);
    if (is_long || occurrence->excerpt.type)
        append_format(out, "... (%" PRIu64 " bytes)", occurrence->size.uint);
}

static void append_duration(struct buffer *out, uint64_t nanoseconds) {
    double unit = nanoseconds < 1000000 ? 1e3 : nanoseconds < BILLION ? 1e6 : 1e9;
    append_format(out, "%.1f%s", (double)nanoseconds / unit, unit == 1e3 ? "us" : unit == 1e6 ? "ms" : "s");
}

static void describe_address(struct buffer *out, const struct occurrence *occurrence) {
    struct token receiver_kind = field_token(occurrence->to, "kind");
    party_describe(out, occurrence->from);
    if (occurrence->to.at) {
        buffer_append_text(out, " -> ");
        party_describe(out, occurrence->to);
    }
    if (token_equals(&receiver_kind, "name"))
        return;
    append_text(out, occurrence->to.at ? " at " : " -> ", &occurrence->name);
    if (!occurrence->name.type && occurrence->port.type)
        append_format(out, " %s port %" PRIu64, occurrence->to.at ? "at" : "->", occurrence->port.uint);
}

static void describe_subject(struct buffer *out, const struct occurrence *occurrence) {
    if (token_equals(&occurrence->event, "opened") || token_equals(&occurrence->event, "closed")) {
        append_format(out, "port %" PRIu64 " of ", occurrence->port.uint);
        party_describe(out, occurrence->to);
        append_text(out, ", labelled ", &occurrence->label);
        append_text(out, ", named ", &occurrence->name);
    } else if (token_equals(&occurrence->event, "started") || token_equals(&occurrence->event, "ended")) {
        party_describe(out, occurrence->to);
        if (occurrence->from.at) {
            buffer_append_text(out, " by ");
            party_describe(out, occurrence->from);
        }
    } else {
        describe_address(out, occurrence);
    }
}

void occurrence_describe(struct buffer *out, const struct occurrence *occurrence) {
    describe_subject(out, occurrence);
    if (occurrence->call.type || occurrence->serial.type)
        buffer_append_text(out, occurrence->call.type ? ", call" : ",");
    if (occurrence->serial.type)
        append_format(out, " #%" PRIu64, occurrence->serial.uint);
    if (occurrence->duration_ns.type) {
        buffer_append_text(out, token_equals(&occurrence->event, "handled") ? " in " : " after ");
        append_duration(out, occurrence->duration_ns.uint);
    }
    if (occurrence->count.uint > 1)
        append_format(out, ", %" PRIu64 " times", occurrence->count.uint);
    append_text(out, ": ", &occurrence->reason);
    append_text(out, ": ", &occurrence->code);
    append_text(out, ": ", &occurrence->cause);
    if (occurrence->message.type || occurrence->excerpt.type) {
        buffer_append_text(out, ": ");
        append_excerpt(out, occurrence);
    }
}

/* localtime_r reads the time zone only once, and a trace may run for days. Looking costs a system call. */
static bool local_time(time_t seconds, struct tm *parts) {
    static time_t looked_at;
    if (seconds != looked_at)
        tzset();
    looked_at = seconds;
    return localtime_r(&seconds, parts);
}

void occurrence_append_line(struct buffer *out, const struct occurrence *occurrence,
                            const char *time_format) {
    char time[64] = "";
    struct tm parts;
    if (local_time((time_t)(occurrence->time_ns.uint / BILLION), &parts))
        strftime(time, sizeof time, time_format, &parts);
    append_format(out, "%s.%06" PRIu64, time, occurrence->time_ns.uint % BILLION / 1000);
    append_text(out, " ", &occurrence->event);
    append_format(out, "%*s", occurrence->event.size < 8 ? 8 - (int)occurrence->event.size : 1, "");
    occurrence_describe(out, occurrence);
}

int occurrence_append_json(struct session *session, const struct occurrence *occurrence) {
    struct buffer *out = &session->output;
    struct reader pairs = occurrence->map;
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
            return session_fail(session, fault.code, "%s", fault.text);
        }
    }
    buffer_append_text(out, "}");
    return 0;
}
