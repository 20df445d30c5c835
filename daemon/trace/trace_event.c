#include "daemon/trace/trace_event.h"

#include "daemon/actor/name.h"
#include "daemon/base/redact.h"
#include "daemon/delivery/method.h"
#include "proto/descriptor.h"
#include "proto/utf8.h"
#include "proto/writer.h"

enum { EXCERPT_SIZE = 320 };

/* For each kind, its name and the keys under which `from` and `to` are written. */
static const struct {
    const char *name, *from, *to;
} kind_names[] = {
    [TRACE_EVENT_OPENED] = {"opened", NULL, "owner"},
    [TRACE_EVENT_CLOSED] = {"closed", NULL, "owner"},
    [TRACE_EVENT_STARTED] = {"started", "parent", "isolate"},
    [TRACE_EVENT_ENDED] = {"ended", NULL, "isolate"},
    [TRACE_EVENT_POSTED] = {"posted", "sender", "receiver"},
    [TRACE_EVENT_HANDLED] = {"handled", "sender", "receiver"},
    [TRACE_EVENT_EMITTED] = {"emitted", "sender", "receiver"},
    [TRACE_EVENT_REPLIED] = {"replied", "sender", "receiver"},
    [TRACE_EVENT_FAILED] = {"failed", "sender", "receiver"},
    [TRACE_EVENT_TIMED_OUT] = {"timed_out", "sender", "receiver"},
    [TRACE_EVENT_REFUSED] = {"refused", "sender", "receiver"},
    [TRACE_EVENT_DEAD_LETTER] = {"dead_letter", "sender", "receiver"},
    [TRACE_EVENT_STORED] = {"stored", "sender", "receiver"},
    [TRACE_EVENT_DISPATCHED] = {"dispatched", "sender", "receiver"},
    [TRACE_EVENT_COMPLETED] = {"completed", "sender", "receiver"},
    [TRACE_EVENT_CANCELLED] = {"cancelled", "sender", "receiver"},
};

/* These msgpack headers have a count of fixed width, so that it can be filled in afterwards. */
enum { ARRAY_16 = 0xdc, MAP_16 = 0xde, BIN_32 = 0xc6 };

static size_t reserve_header(struct buffer *out, uint8_t form, size_t size) {
    buffer_append(out, (uint8_t[5]){form}, 1 + size);
    return out->size;
}

static void patch_header(struct buffer *out, size_t end, size_t size, size_t number) {
    for (size_t index = 1; index <= size && !out->failed; index++, number >>= 8)
        out->data[end - index] = (uint8_t)number;
}

struct map_builder map_builder_begin(struct buffer *out) {
    return (struct map_builder){out, reserve_header(out, MAP_16, 2), 0};
}

void map_builder_end(const struct map_builder *map) {
    patch_header(map->out, map->start, 2, map->count);
}

static struct buffer *add_key(struct map_builder *map, const char *key) {
    map->count++;
    write_text(map->out, key);
    return map->out;
}

void map_builder_add_number(struct map_builder *map, const char *key, uint64_t number) {
    write_uint(add_key(map, key), number);
}

static void add_text(struct map_builder *map, const char *key, const char *text) {
    if (text)
        write_text(add_key(map, key), text);
}

static void add_actor(struct map_builder *map, const char *key, const struct actor_info *actor) {
    if (!actor->noun)
        return;
    struct map_builder inner = map_builder_begin(add_key(map, key));
    map_builder_add_number(&inner, "id", actor->identity.id);
    add_text(&inner, "kind", actor->noun);
    add_text(&inner, "name", actor->name);
    if (!identity_is_remote(actor->identity)) {
        map_builder_add_number(&inner, "uid", actor->identity.uid);
        map_builder_add_number(&inner, "pid", actor->identity.pid);
    }
    map_builder_end(&inner);
}

void trace_event_write_ends(struct map_builder *map, const struct trace_event *event) {
    add_actor(map, kind_names[event->kind].from, &event->from);
    add_actor(map, kind_names[event->kind].to, &event->to);
    /* An invalid name may be a secret, such as a port id as text, so only the cause quotes it. */
    if (event->name_size && (!event->code || !name_check(event->name, event->name_size, &(struct fault){0})))
        write_str(add_key(map, "name"), event->name, event->name_size);
}

/* Copies one value, but leaves out the rest once `out` has reached `end`. The copy is still valid msgpack. */
static void write_excerpt(struct buffer *out, struct reader *reader, size_t end, uint64_t *descriptor_count) {
    const uint8_t *start = reader->at;
    struct token token;
    if (out->size >= end || out->failed || !reader_next(reader, &token)) {
        write_nil(out);
        return;
    }
    const struct blob *blob = blob_of_token(&token);
    size_t size = blob ? blob->size : token.size, kept = size < EXCERPT_SIZE ? size : EXCERPT_SIZE;
    if (token.type == TOKEN_ARRAY || token.type == TOKEN_MAP) {
        size_t head = reserve_header(out, token.type == TOKEN_MAP ? MAP_16 : ARRAY_16, 2), count = 0;
        for (; count < token.size && out->size < end && !out->failed; count++) {
            write_excerpt(out, reader, end, descriptor_count);
            if (token.type == TOKEN_MAP)
                write_excerpt(out, reader, end, descriptor_count);
        }
        patch_header(out, head, 2, count);
    } else if (token.type == TOKEN_STR) {
        write_str(out, token.bytes, utf8_valid_prefix(token.bytes, kept));
    } else if (blob || token.type == TOKEN_BIN) {
        write_bin(out, blob ? blob->bytes : token.bytes, kept);
    } else if (attachment_of_token(&token)) {
        value_flatten(out, (struct value){start, (uint32_t)(reader->at - start), 1});
    } else if (descriptor_of_token(&token) >= 0) {
        write_descriptor_value(out, (*descriptor_count)++);
    } else if (token.type == TOKEN_EXT) {
        write_ext(out, token.ext_type, token.bytes, kept);
    } else {
        buffer_append(out, start, (size_t)(reader->at - start));
    }
}

/* The message is wrapped in a bin, since it may already nest as deeply as a decoder allows. */
static void add_message(struct map_builder *map, struct value value, bool is_whole) {
    struct buffer *out = add_key(map, is_whole ? "message" : "excerpt");
    size_t start = reserve_header(out, BIN_32, 4);
    struct reader reader = reader_of(value.data, value.size);
    if (is_whole)
        value_export(out, value, DESCRIPTOR_AS_INDEX);
    else
        write_excerpt(out, &reader, start + EXCERPT_SIZE, &(uint64_t){0});
    patch_header(out, start, 4, out->size - start);
}

static void add_cause(struct map_builder *map, const struct trace_event *event, enum trace_detail detail) {
    const char *cause = event->cause;
    char public[CAUSE_LIMIT + 1];
    if (detail == DETAIL_PUBLIC) {
        redact(public, sizeof public, cause, event->code_path);
        cause = public;
    }
    write_str(add_key(map, "cause"), cause, utf8_valid_prefix(cause, strnlen(cause, CAUSE_LIMIT)));
}

/* An invalid method is left out, as an invalid name is. */
static void add_method(struct map_builder *map, struct identifier method) {
    if (method.size && (identifiers_equal(method, describe_method) ||
                        !identifier_check(method, "method", &(struct fault){0})))
        write_str(add_key(map, "method"), method.text, method.size);
}

void trace_event_write(struct map_builder *map, const struct trace_event *event, enum trace_detail detail) {
    add_text(map, "event", kind_names[event->kind].name);
    trace_event_write_ends(map, event);
    add_method(map, event->method);
    if (event->port && detail != DETAIL_PUBLIC)
        map_builder_add_number(map, "port", event->port);
    if (event->mark.serial)
        map_builder_add_number(map, "serial", event->mark.serial);
    if (event->is_call)
        write_bool(add_key(map, "call"), true);
    if (event->job_id)
        map_builder_add_number(map, "job", event->job_id);
    if (event->attempt)
        map_builder_add_number(map, "attempt", event->attempt);
    if (event->duration)
        map_builder_add_number(map, "duration_ns", event->duration);
    add_text(map, "label", event->label);
    add_text(map, "reason", event->reason);
    add_text(map, "code", event->code ? error_name(event->code) : NULL);
    add_text(map, "failure", event->failure);
    if (event->cause)
        add_cause(map, event, detail);
    if (!event->value.size)
        return;
    size_t size = (size_t)event->value.size + event->value.referenced_size;
    map_builder_add_number(map, "size", size);
    if (detail != DETAIL_PUBLIC)
        add_message(map, event->value, detail == DETAIL_WHOLE || size <= EXCERPT_SIZE);
}
