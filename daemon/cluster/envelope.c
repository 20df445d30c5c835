#include "daemon/cluster/envelope.h"

#include "daemon/actor/value.h"
#include "proto/frame.h"
#include "proto/utf8.h"

enum { HELLO_FIELDS = 6, PACKET_FIELDS = 11, RECORD_FIELDS = 6 };

READER_INLINE bool read_number(struct reader *reader, uint64_t *out) {
    struct token token;
    bool is_number = reader_expect(reader, &token, TOKEN_UINT);
    *out = token.uint;
    return is_number;
}

static bool read_origin(struct reader *reader, uint32_t fields, struct origin *out) {
    struct token array, node;
    uint64_t version;
    if (!reader_expect(reader, &array, TOKEN_ARRAY) || array.size != fields ||
        !read_number(reader, &version) || version != ENVELOPE_VERSION ||
        !reader_expect(reader, &node, TOKEN_STR) || !node_name_is_valid((const char *)node.bytes, node.size))
        return false;
    memcpy(out->node, node.bytes, node.size);
    out->node[node.size] = '\0';
    return read_number(reader, &out->incarnation) && out->incarnation;
}

static void write_origin(struct buffer *out, uint32_t fields, const struct origin *origin) {
    write_array(out, fields);
    write_uint(out, ENVELOPE_VERSION);
    write_text(out, origin->node);
    write_uint(out, origin->incarnation);
}

bool hello_parse(struct hello *out, const void *data, size_t size) {
    struct reader reader = reader_of(data, size);
    return read_origin(&reader, HELLO_FIELDS, &out->from) && read_number(&reader, &out->started) &&
           read_number(&reader, &out->stance) && out->stance <= STANCE_LEAVING &&
           read_number(&reader, &out->stamp) && !reader_left(&reader);
}

void hello_write(struct buffer *out, const struct hello *hello) {
    write_origin(out, HELLO_FIELDS, &hello->from);
    write_uint(out, hello->started);
    write_uint(out, hello->stance);
    write_uint(out, hello->stamp);
}

bool packet_parse(struct packet *out, const void *data, size_t size) {
    struct reader *reader = &out->bytes;
    *reader = reader_of(data, size);
    return read_origin(reader, PACKET_FIELDS, &out->from) && read_number(reader, &out->session) &&
           out->session && read_number(reader, &out->echo) && read_number(reader, &out->offset) &&
           read_number(reader, &out->round) && read_number(reader, &out->received) &&
           read_number(reader, &out->gaps) && read_number(reader, &out->ping) &&
           read_number(reader, &out->pong);
}

void packet_write_head(struct buffer *out, const struct packet *packet) {
    const uint64_t numbers[] = {packet->session,  packet->echo, packet->offset, packet->round,
                                packet->received, packet->gaps, packet->ping,   packet->pong};
    write_origin(out, PACKET_FIELDS, &packet->from);
    for (size_t index = 0; index < sizeof numbers / sizeof *numbers; index++)
        write_uint(out, numbers[index]);
}

bool record_parse(struct record *out, const void *data, size_t size) {
    struct reader reader = reader_of(data, size);
    struct token array, text;
    uint64_t kind, error;
    if (!reader_expect(&reader, &array, TOKEN_ARRAY) || !read_number(&reader, &kind) || kind < RECORD_POST ||
        kind > RECORD_TOPIC || !read_number(&reader, &out->serial) || !read_number(&reader, &out->port) ||
        !reader_expect(&reader, &text, TOKEN_STR) || !utf8_is_valid(text.bytes, text.size) ||
        !read_number(&reader, &out->number) || !read_number(&reader, &error) ||
        size - reader_left(&reader) >= RECORD_HEAD_LIMIT)
        return false;
    bool has_value = reader_left(&reader);
    out->kind = (enum record_kind)kind;
    out->error = error <= -ISO_E_UNREACHABLE ? -(int)error : ISO_E_FAILED;
    out->text = (const char *)text.bytes;
    out->text_size = text.size;
    out->value = value_of(has_value ? reader.at : NULL, reader_left(&reader));
    return array.size == (uint32_t)RECORD_FIELDS + has_value && (has_value || kind > RECORD_PUBLISH);
}

/* Every message comes this way, so room is made once and not for each field. */
__attribute__((flatten)) void record_write(struct buffer *out, const struct record *record) {
    size_t start = out->size;
    if (!buffer_reserve(out, RECORD_PREFIX_SIZE + RECORD_FIELDS * (1 + sizeof(uint64_t)) + record->text_size))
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
    out->size = (size_t)(at - out->data);
    if (record->value.shared_size)
        value_flatten(out, record->value);
    else
        buffer_append(out, record->value.data, record->value.size);
    frame_end(out, start, 0);
}
