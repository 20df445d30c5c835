#include "daemon/cluster/wire/codec.h"

#include "proto/frame.h"
#include "proto/utf8.h"

enum { HELLO_FIELDS = 6, PACKET_FIELDS = 11, RECORD_FIELDS = 7 };

READER_INLINE bool read_number(struct reader *reader, uint64_t *out) {
    struct token token;
    bool is_number = reader_expect(reader, &token, TOKEN_UINT);
    *out = token.uint;
    return is_number;
}

static bool read_start(struct reader *reader, uint32_t *fields, uint64_t *version,
                       char node[static NODE_LIMIT + 1]) {
    struct token array, name;
    if (!reader_expect(reader, &array, TOKEN_ARRAY) || array.size < 2 || !read_number(reader, version) ||
        !reader_expect(reader, &name, TOKEN_STR) || !node_name_is_valid((const char *)name.bytes, name.size))
        return false;
    *fields = array.size;
    memcpy(node, name.bytes, name.size);
    node[name.size] = '\0';
    return true;
}

static bool read_sender(struct reader *reader, uint32_t expected_fields, struct daemon_id *out) {
    uint32_t fields;
    uint64_t version;
    return read_start(reader, &fields, &version, out->node) && fields == expected_fields &&
           version == WIRE_VERSION && read_number(reader, &out->incarnation) && out->incarnation;
}

static void write_sender(struct buffer *out, uint32_t fields, const struct daemon_id *sender) {
    write_array(out, fields);
    write_uint(out, WIRE_VERSION);
    write_text(out, sender->node);
    write_uint(out, sender->incarnation);
}

bool hello_parse_version(uint64_t *version, char node[static NODE_LIMIT + 1], const void *data, size_t size) {
    struct reader reader = reader_of(data, size);
    return read_start(&reader, &(uint32_t){0}, version, node);
}

bool hello_parse(struct hello *out, const void *data, size_t size) {
    struct reader reader = reader_of(data, size);
    return read_sender(&reader, HELLO_FIELDS, &out->from) && read_number(&reader, &out->start_time) &&
           read_number(&reader, &out->status) && out->status <= STATUS_LEAVING &&
           read_number(&reader, &out->timestamp) && !reader_left(&reader);
}

void hello_write(struct buffer *out, const struct hello *hello) {
    write_sender(out, HELLO_FIELDS, &hello->from);
    write_uint(out, hello->start_time);
    write_uint(out, hello->status);
    write_uint(out, hello->timestamp);
}

bool packet_parse(struct packet *out, const void *data, size_t size) {
    struct reader *reader = &out->bytes;
    *reader = reader_of(data, size);
    return read_sender(reader, PACKET_FIELDS, &out->from) && read_number(reader, &out->session) &&
           out->session && read_number(reader, &out->echo) && read_number(reader, &out->offset) &&
           read_number(reader, &out->gaps_handled) && read_number(reader, &out->received) &&
           read_number(reader, &out->gaps) && read_number(reader, &out->ping) &&
           read_number(reader, &out->pong);
}

void packet_write_head(struct buffer *out, const struct packet *packet) {
    const uint64_t numbers[] = {packet->session,  packet->echo, packet->offset, packet->gaps_handled,
                                packet->received, packet->gaps, packet->ping,   packet->pong};
    write_sender(out, PACKET_FIELDS, &packet->from);
    for (size_t index = 0; index < sizeof numbers / sizeof *numbers; index++)
        write_uint(out, numbers[index]);
}

static bool needs_value(enum record_kind kind) {
    return kind <= RECORD_PUBLISH || kind == RECORD_ENQUEUE || kind == RECORD_VALUE ||
           kind == RECORD_CALL_FOR_PARTS || kind == RECORD_PART;
}

READER_INLINE bool read_identifier(struct reader *reader, enum record_kind kind, struct identifier *out) {
    struct token text;
    if (!reader_expect(reader, &text, TOKEN_STR))
        return false;
    *out = (struct identifier){text.size ? (const char *)text.bytes : NULL, text.size};
    return !text.size || (record_takes_identifier(kind) && utf8_is_valid(text.bytes, text.size));
}

bool record_parse(struct wire_record *out, const void *data, size_t size) {
    struct reader reader = reader_of(data, size);
    struct token array, text;
    uint64_t kind, error;
    if (!reader_expect(&reader, &array, TOKEN_ARRAY) || !read_number(&reader, &kind) || kind < RECORD_POST ||
        kind > RECORD_LAST_KIND || !read_number(&reader, &out->serial) || !read_number(&reader, &out->port) ||
        !reader_expect(&reader, &text, TOKEN_STR) || !utf8_is_valid(text.bytes, text.size) ||
        !read_number(&reader, &out->number) || !read_number(&reader, &error) ||
        !read_identifier(&reader, (enum record_kind)kind, &out->identifier) ||
        size - reader_left(&reader) >= RECORD_HEAD_LIMIT)
        return false;
    bool has_value = reader_left(&reader);
    out->kind = (enum record_kind)kind;
    out->error = error <= -ISO_E_UNREACHABLE ? -(int)error : ISO_E_FAILED;
    out->text = (const char *)text.bytes;
    out->text_size = text.size;
    out->value = value_of(has_value ? reader.at : NULL, reader_left(&reader));
    return array.size == (uint32_t)RECORD_FIELDS + has_value && (has_value || !needs_value(out->kind));
}

/* This is on the path of every message, so it reserves space once and not for each field. */
__attribute__((flatten)) void record_write(struct buffer *out, const struct wire_record *record) {
    size_t start = out->size;
    struct identifier identifier = record->identifier;
    if (!buffer_reserve(out, RECORD_PREFIX_SIZE + RECORD_FIELDS * (1 + sizeof(uint64_t)) + record->text_size +
                                 identifier.size))
        return;
    uint8_t *at = out->data + start + RECORD_PREFIX_SIZE;
    msgpack_packer *packer = CURSOR_PACKER(&at);
    msgpack_pack_array(packer, RECORD_FIELDS + (record->value.data != NULL));
    msgpack_pack_uint8(packer, (uint8_t)record->kind);
    msgpack_pack_uint64(packer, record->serial);
    msgpack_pack_uint64(packer, record->port);
    msgpack_pack_str_with_body(packer, record->text_size ? record->text : "", record->text_size);
    msgpack_pack_uint64(packer, record->number);
    msgpack_pack_uint8(packer, (uint8_t)-record->error);
    msgpack_pack_str_with_body(packer, identifier.size ? identifier.text : "", identifier.size);
    out->size = (size_t)(at - out->data);
    if (record->value.referenced_size)
        value_flatten(out, record->value);
    else
        buffer_append(out, record->value.data, record->value.size);
    frame_end(out, start, 0);
}
