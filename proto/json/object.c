#include "proto/json/object.h"

#include "proto/writer.h"

#include <math.h>
#include <stdlib.h>

static int compare_names(const struct json_key *left, const struct json_key *right, struct reader message) {
    struct reader left_reader = {message.at + left->offset, message.end};
    struct reader right_reader = {message.at + right->offset, message.end};
    struct token left_name, right_name;
    reader_next(&left_reader, &left_name);
    reader_next(&right_reader, &right_name);
    if (left_name.size != right_name.size)
        return left_name.size < right_name.size ? -1 : 1;
    return left_name.size ? memcmp(left_name.bytes, right_name.bytes, left_name.size) : 0;
}

static int compare_keys(const void *left_key, const void *right_key, void *message) {
    const struct json_key *left = left_key, *right = right_key;
    int order = compare_names(left, right, *(struct reader *)message);
    return order ? order : (left->offset > right->offset) - (left->offset < right->offset);
}

const struct json_key *json_find_repeated_key(struct json_key *keys, size_t count, struct reader message) {
    if (count < 2)
        return NULL;
    /* Sorting, unlike hashing, has no input that makes it quadratic. */
    qsort_r(keys, count, sizeof *keys, compare_keys, &message);
    const struct json_key *first = NULL;
    for (const struct json_key *key = keys + 1; key < keys + count; key++)
        if (compare_names(key - 1, key, message) == 0 && (!first || key->offset < first->offset))
            first = key;
    return first;
}

static const char BASE64_DIGITS[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";

void json_append_base64(struct buffer *out, const uint8_t *bytes, size_t size) {
    for (size_t at = 0; at < size; at += 3) {
        size_t count = size - at < 3 ? size - at : 3;
        uint32_t bits = 0;
        for (size_t index = 0; index < count; index++)
            bits |= (uint32_t)bytes[at + index] << (16 - 8 * index);
        char group[4] = {'=', '=', '=', '='};
        for (size_t index = 0; index <= count; index++)
            group[index] = BASE64_DIGITS[bits >> (18 - 6 * index) & 63];
        buffer_append(out, group, sizeof group);
    }
}

/* Reads a str of padded base64, and appends it as a bin or, given a type, as an ext. */
static bool convert_base64(struct buffer *out, struct reader *value, const int8_t *ext_type) {
    struct token text;
    if (!reader_expect(value, &text, TOKEN_STR) || text.size % 4)
        return false;
    size_t digits = text.size;
    while (digits && text.size - digits < 2 && text.bytes[digits - 1] == '=')
        digits--;
    if (ext_type)
        msgpack_pack_ext(PACKER(out), digits * 3 / 4, *ext_type);
    else
        msgpack_pack_bin(PACKER(out), digits * 3 / 4);
    uint32_t bits = 0;
    for (size_t index = 0; index < digits; index++) {
        const char *digit = strchr(BASE64_DIGITS, text.bytes[index]);
        if (!digit || !*digit)
            return false;
        bits = (bits & 0xff) << 6 | (uint32_t)(digit - BASE64_DIGITS);
        if (index % 4)
            buffer_append(out, &(uint8_t){(uint8_t)(bits >> (6 - 2 * (index % 4)))}, 1);
    }
    return true;
}

static bool convert_port(struct buffer *out, struct reader *value) {
    struct token id;
    if (!reader_expect(value, &id, TOKEN_UINT))
        return false;
    write_port(out, id.uint);
    return true;
}

static bool convert_capability(struct buffer *out, struct reader *value) {
    struct token id;
    if (!reader_expect(value, &id, TOKEN_UINT))
        return false;
    write_capability(out, id.uint);
    return true;
}

static bool convert_bin(struct buffer *out, struct reader *value) {
    return convert_base64(out, value, NULL);
}

static bool convert_ext(struct buffer *out, struct reader *value) {
    struct token pair, type;
    if (!reader_expect(value, &pair, TOKEN_ARRAY) || pair.size != 2 || !reader_next(value, &type))
        return false;
    bool in_range = (type.type == TOKEN_UINT && type.uint < EXT_FIRST_RESERVED) ||
                    (type.type == TOKEN_NEGATIVE && type.negative >= INT8_MIN);
    return in_range && convert_base64(out, value, &(int8_t){(int8_t)type.negative});
}

static bool convert_float(struct buffer *out, struct reader *value) {
    struct token name;
    reader_next(value, &name);
    if (token_equals(&name, "nan"))
        write_float(out, NAN);
    else if (token_equals(&name, "inf"))
        write_float(out, INFINITY);
    else if (token_equals(&name, "-inf"))
        write_float(out, -INFINITY);
    else
        return false;
    return true;
}

static bool convert_map(struct buffer *out, struct reader *value) {
    struct token pairs, pair;
    if (!reader_expect(value, &pairs, TOKEN_ARRAY))
        return false;
    write_map(out, pairs.size);
    for (uint32_t index = 0; index < pairs.size; index++) {
        if (!reader_expect(value, &pair, TOKEN_ARRAY) || pair.size != 2)
            return false;
        const uint8_t *start = value->at;
        reader_skip(value);
        reader_skip(value);
        buffer_append(out, start, (size_t)(value->at - start));
    }
    return true;
}

static bool convert_descriptor(struct buffer *out, struct reader *value) {
    (void)out;
    (void)value;
    return false;
}

const struct json_tag *json_find_tag(const struct token *key) {
    static const struct json_tag tags[] = {
        {"$port", "a port id, which is a whole number", convert_port},
        {"$capability", "a whole number", convert_capability},
        {"$bin", "a string of padded base64", convert_bin},
        {"$ext", "[type, \"padded base64\"], with a type from -128 to 95", convert_ext},
        {"$descriptor", "an open file, which JSON can show and cannot send", convert_descriptor},
        {"$float", "\"nan\", \"inf\" or \"-inf\"", convert_float},
        {"$map", "an array of [key, value] pairs", convert_map},
    };
    if (key->type == TOKEN_STR && key->size && key->bytes[0] == '$')
        for (size_t index = 0; index < sizeof tags / sizeof *tags; index++)
            if (token_equals(key, tags[index].name))
                return &tags[index];
    return NULL;
}
