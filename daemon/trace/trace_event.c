#include "daemon/trace/trace_event.h"

#include "daemon/actor/name.h"
#include "daemon/base/redact.h"
#include "proto/utf8.h"
#include "proto/writer.h"

enum { EXCERPT_SIZE = 320, CAUSE_LIMIT = 1000 };

static const struct {
    const char *name, *from, *to;
} words[] = {
    [TRACE_EVENT_OPENED] = {"opened", NULL, "owner"},
    [TRACE_EVENT_CLOSED] = {"closed", NULL, "owner"},
    [TRACE_EVENT_STARTED] = {"started", "parent", "isolate"},
    [TRACE_EVENT_ENDED] = {"ended", NULL, "isolate"},
    [TRACE_EVENT_POSTED] = {"posted", "sender", "receiver"},
    [TRACE_EVENT_HANDLED] = {"handled", "sender", "receiver"},
    [TRACE_EVENT_REPLIED] = {"replied", "sender", "receiver"},
    [TRACE_EVENT_TIMED_OUT] = {"timed_out", "sender", "receiver"},
    [TRACE_EVENT_REFUSED] = {"refused", "sender", "receiver"},
    [TRACE_EVENT_DEAD_LETTER] = {"dead_letter", "sender", "receiver"},
};

/* msgpack-c writes only the shortest form, which leaves no room to fill in a count afterwards. */
enum { ARRAY_16 = 0xdc, MAP_16 = 0xde, BIN_32 = 0xc6 };

static size_t leave_room(struct buffer *out, uint8_t form, size_t size) {
    buffer_append(out, (uint8_t[5]){form}, 1 + size);
    return out->size;
}

static void fill_in(struct buffer *out, size_t end, size_t size, size_t number) {
    for (size_t index = 1; index <= size && !out->failed; index++, number >>= 8)
        out->data[end - index] = (uint8_t)number;
}

struct fields fields_begin(struct buffer *out) {
    return (struct fields){out, leave_room(out, MAP_16, 2), 0};
}

void fields_end(const struct fields *fields) {
    fill_in(fields->out, fields->start, 2, fields->count);
}

static struct buffer *add_key(struct fields *fields, const char *key) {
    fields->count++;
    write_text(fields->out, key);
    return fields->out;
}

void fields_add_number(struct fields *fields, const char *key, uint64_t number) {
    write_uint(add_key(fields, key), number);
}

static void add_text(struct fields *fields, const char *key, const char *text) {
    if (text)
        write_text(add_key(fields, key), text);
}

static void add_party(struct fields *fields, const char *key, const struct actor_info *party) {
    if (!party->noun)
        return;
    struct fields inner = fields_begin(add_key(fields, key));
    fields_add_number(&inner, "id", party->identity.id);
    add_text(&inner, "kind", party->noun);
    add_text(&inner, "name", party->name);
    if (!identity_is_remote(party->identity)) {
        fields_add_number(&inner, "uid", party->identity.uid);
        fields_add_number(&inner, "pid", party->identity.pid);
    }
    fields_end(&inner);
}

void trace_event_write_parties(struct fields *fields, const struct trace_event *occurrence) {
    add_party(fields, words[occurrence->kind].from, &occurrence->from);
    add_party(fields, words[occurrence->kind].to, &occurrence->to);
    /* What is no name may be anything, such as a port id that was sent as text. It is in the cause. */
    if (occurrence->name_size &&
        (!occurrence->code || !name_check(occurrence->name, occurrence->name_size, &(struct fault){0})))
        write_str(add_key(fields, "name"), occurrence->name, occurrence->name_size);
}

/* Copies one value, but stops inside it once `out` has reached `end`. What it writes is still a value. */
static void abridge(struct buffer *out, struct reader *reader, size_t end) {
    const uint8_t *start = reader->at;
    struct token token;
    if (out->size >= end || out->failed || !reader_next(reader, &token)) {
        write_nil(out);
        return;
    }
    const struct blob *blob = blob_of_token(&token);
    size_t size = blob ? blob->size : token.size, kept = size < EXCERPT_SIZE ? size : EXCERPT_SIZE;
    if (token.type == TOKEN_ARRAY || token.type == TOKEN_MAP) {
        size_t head = leave_room(out, token.type == TOKEN_MAP ? MAP_16 : ARRAY_16, 2), count = 0;
        for (; count < token.size && out->size < end && !out->failed; count++) {
            abridge(out, reader, end);
            if (token.type == TOKEN_MAP)
                abridge(out, reader, end);
        }
        fill_in(out, head, 2, count);
    } else if (token.type == TOKEN_STR) {
        write_str(out, token.bytes, utf8_valid_prefix(token.bytes, kept));
    } else if (blob || token.type == TOKEN_BIN) {
        write_bin(out, blob ? blob->bytes : token.bytes, kept);
    } else if (attachment_of_token(&token)) {
        value_flatten(out, (struct value){start, (uint32_t)(reader->at - start), 1});
    } else if (token.type == TOKEN_EXT) {
        write_ext(out, token.ext_type, token.bytes, kept);
    } else {
        buffer_append(out, start, (size_t)(reader->at - start));
    }
}

/* In a bin, since a message may already nest as deeply as a decoder allows. */
static void add_message(struct fields *fields, struct value value, bool is_whole) {
    struct buffer *out = add_key(fields, is_whole ? "message" : "excerpt");
    size_t start = leave_room(out, BIN_32, 4);
    struct reader reader = reader_of(value.data, value.size);
    if (is_whole)
        value_flatten(out, value);
    else
        abridge(out, &reader, start + EXCERPT_SIZE);
    fill_in(out, start, 4, out->size - start);
}

static void add_cause(struct fields *fields, const char *cause, enum detail detail) {
    char public[CAUSE_LIMIT + 1];
    if (detail == DETAIL_PUBLIC) {
        redact(public, sizeof public, cause);
        cause = public;
    }
    write_str(add_key(fields, "cause"), cause, utf8_valid_prefix(cause, strnlen(cause, CAUSE_LIMIT)));
}

void trace_event_write(struct fields *fields, const struct trace_event *occurrence, enum detail detail) {
    add_text(fields, "event", words[occurrence->kind].name);
    trace_event_write_parties(fields, occurrence);
    if (occurrence->port && detail != DETAIL_PUBLIC)
        fields_add_number(fields, "port", occurrence->port);
    if (occurrence->mark.serial)
        fields_add_number(fields, "serial", occurrence->mark.serial);
    if (occurrence->is_call)
        write_bool(add_key(fields, "call"), true);
    if (occurrence->duration)
        fields_add_number(fields, "duration_ns", occurrence->duration);
    add_text(fields, "label", occurrence->label);
    add_text(fields, "reason", occurrence->reason);
    add_text(fields, "code", occurrence->code ? error_name(occurrence->code) : NULL);
    if (occurrence->cause)
        add_cause(fields, occurrence->cause, detail);
    if (!occurrence->value.size)
        return;
    size_t size = (size_t)occurrence->value.size + occurrence->value.shared_size;
    fields_add_number(fields, "size", size);
    if (detail != DETAIL_PUBLIC)
        add_message(fields, occurrence->value, detail == DETAIL_WHOLE || size <= EXCERPT_SIZE);
}
