#include "tests/unit/second_opinion.h"

#include "proto/reader.h"

#include <endian.h>
#include <iconv.h>
#include <math.h>
#include <msgpack.h>

/* Taken from docs/protocol.md, so that they do not depend on the validator. */
enum { MOST_LEVELS = 30, FIRST_RESERVED_TYPE = 96 };

static bool is_utf8(const msgpack_object_str *text) {
    static iconv_t decoder;
    if (!decoder)
        decoder = iconv_open("WCHAR_T", "UTF-8");
    char *in = (char *)text->ptr;
    for (size_t left = text->size; left;) {
        wchar_t character = 0;
        size_t room = sizeof character;
        iconv(decoder, &in, &left, &(char *){(char *)&character}, &room);
        if (room || character > 0x10ffff) /* glibc goes on to 2^31 */
            return false;
    }
    return true;
}

static size_t child_count(const msgpack_object *object) {
    return object->type == MSGPACK_OBJECT_ARRAY ? object->via.array.size
           : object->type == MSGPACK_OBJECT_MAP ? 2 * (size_t)object->via.map.size
                                                : 0;
}

static const msgpack_object *child(const msgpack_object *object, size_t index) {
    if (object->type == MSGPACK_OBJECT_ARRAY)
        return &object->via.array.ptr[index];
    return index % 2 ? &object->via.map.ptr[index / 2].val : &object->via.map.ptr[index / 2].key;
}

static bool is_allowed(const msgpack_object *object, int levels) {
    if (object->type == MSGPACK_OBJECT_STR)
        return is_utf8(&object->via.str);
    if (object->type == MSGPACK_OBJECT_EXT)
        return object->via.ext.type < FIRST_RESERVED_TYPE;
    bool is_fine = levels || (object->type != MSGPACK_OBJECT_ARRAY && object->type != MSGPACK_OBJECT_MAP);
    for (size_t index = 0; is_fine && index < child_count(object); index++)
        is_fine = is_allowed(child(object, index), levels - 1);
    return is_fine;
}

static bool is_span(const struct token *token, enum token_type type, const char *bytes, size_t size) {
    return token->type == type && token->size == size && (!size || (const char *)token->bytes == bytes);
}

static bool is_ext(const struct token *token, const msgpack_object_ext *ext) {
    if (ext->size != 8 || (ext->type != 1 && ext->type != 2))
        return is_span(token, TOKEN_EXT, ext->ptr, ext->size) && token->ext_type == ext->type;
    return token->type == (ext->type == 1 ? TOKEN_PORT : TOKEN_CAPABILITY) &&
           memcmp(ext->ptr, &(uint64_t){htobe64(token->uint)}, ext->size) == 0;
}

static bool is_token(const struct token *token, const msgpack_object *object) {
    const msgpack_object_union *via = &object->via;
    switch (object->type) {
    case MSGPACK_OBJECT_NIL:
        return token->type == TOKEN_NIL;
    case MSGPACK_OBJECT_BOOLEAN:
        return token->type == TOKEN_BOOL && token->boolean == via->boolean;
    case MSGPACK_OBJECT_POSITIVE_INTEGER:
        return token->type == TOKEN_UINT && token->uint == via->u64;
    case MSGPACK_OBJECT_NEGATIVE_INTEGER:
        return token->type == TOKEN_NEGATIVE && token->negative == via->i64;
    case MSGPACK_OBJECT_STR:
        return is_span(token, TOKEN_STR, via->str.ptr, via->str.size);
    case MSGPACK_OBJECT_BIN:
        return is_span(token, TOKEN_BIN, via->bin.ptr, via->bin.size);
    case MSGPACK_OBJECT_EXT:
        return is_ext(token, &via->ext);
    case MSGPACK_OBJECT_ARRAY:
        return token->type == TOKEN_ARRAY && token->size == via->array.size;
    case MSGPACK_OBJECT_MAP:
        return token->type == TOKEN_MAP && token->size == via->map.size;
    default:
        return token->type == TOKEN_FLOAT &&
               (token->real == via->f64 || (isnan(token->real) && isnan(via->f64)));
    }
}

static bool reads_alike(struct reader *reader, const msgpack_object *object) {
    struct token token;
    bool is_alike = reader_next(reader, &token) && is_token(&token, object);
    for (size_t index = 0; is_alike && index < child_count(object); index++)
        is_alike = reads_alike(reader, child(object, index));
    return is_alike;
}

/* msgpack-c allocates for a count before it reads the elements, so impossible counts are rejected first. */
static bool promises_too_much(struct reader reader) {
    for (struct token token; reader_next(&reader, &token);)
        if (token_children(&token) > reader_left(&reader))
            return true;
    return false;
}

enum opinion second_opinion(const void *data, size_t size) {
    struct reader reader = reader_of(data, size);
    if (promises_too_much(reader))
        return OPINION_INVALID;
    msgpack_unpacked unpacked;
    msgpack_unpacked_init(&unpacked);
    size_t end = 0;
    enum opinion opinion = OPINION_INVALID;
    if (msgpack_unpack_next(&unpacked, data, size, &end) == MSGPACK_UNPACK_SUCCESS && end == size &&
        is_allowed(&unpacked.data, MOST_LEVELS))
        opinion = reads_alike(&reader, &unpacked.data) ? OPINION_VALID : OPINION_MISREAD;
    msgpack_unpacked_destroy(&unpacked);
    return opinion;
}
