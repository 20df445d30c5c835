#include "daemon/native/params.h"

#include "daemon/native/self.h"
#include "proto/writer.h"

struct param {
    struct token name, first; /* `first` is the value's first token */
    const uint8_t *start;     /* of the value, which ends where the reader is */
};

/* Skips a whole value, and returns its first token. */
static struct token skip_value(struct reader *reader) {
    const uint8_t *start = reader->at;
    struct token first;
    reader_next(reader, &first);
    if (token_children(&first)) {
        reader->at = start;
        reader_skip(reader);
    }
    return first;
}

static struct param read_param(struct reader *reader) {
    struct param param = {.name = skip_value(reader)};
    param.start = reader->at;
    param.first = skip_value(reader);
    return param;
}

static bool is_wrong_container(const struct interface_method *method, const struct param *param) {
    if ((param->first.type != TOKEN_ARRAY && param->first.type != TOKEN_MAP) || param->first.size)
        return false;
    struct identifier name = {(const char *)param->name.bytes, param->name.size};
    for (uint32_t index = 0; index < method->param_count; index++)
        if (identifiers_equal(method->params[index].name, name))
            return method->params[index].type == (param->first.type == TOKEN_MAP ? TYPE_ARRAY : TYPE_MAP);
    return false;
}

static void rewrite(const struct interface_method *method, struct reader reader, uint32_t kept,
                    struct buffer *out) {
    write_map(out, kept);
    while (reader_left(&reader)) {
        struct param param = read_param(&reader);
        if (param.first.type == TOKEN_NIL)
            continue;
        write_str(out, param.name.bytes, param.name.size);
        if (!is_wrong_container(method, &param))
            buffer_append(out, param.start, (size_t)(reader.at - param.start));
        else if (param.first.type == TOKEN_MAP)
            write_array(out, 0);
        else
            write_map(out, 0);
    }
}

bool params_rewrite(const struct interface_method *method, const void *data, size_t size,
                    struct buffer *out) {
    struct reader pairs = reader_of(data, size);
    struct token map;
    bool must_rewrite = !reader_expect(&pairs, &map, TOKEN_MAP); /* nil or an empty array */
    uint32_t kept = 0;
    for (struct reader reader = pairs; reader_left(&reader);) {
        struct param param = read_param(&reader);
        kept += param.first.type != TOKEN_NIL;
        must_rewrite |= param.first.type == TOKEN_NIL || is_wrong_container(method, &param);
    }
    if (must_rewrite)
        rewrite(method, pairs, kept, out);
    return must_rewrite;
}

const void *isom_param_data(const isom_event *event, const char *name, size_t *size) {
    struct reader reader = reader_of(event->data, event->size);
    struct token map;
    if (size)
        *size = 0;
    if (!name || !reader_expect(&reader, &map, TOKEN_MAP))
        return NULL;
    while (reader_left(&reader)) {
        struct param param = read_param(&reader);
        if (!token_equals(&param.name, name) || param.first.type == TOKEN_NIL)
            continue;
        if (size)
            *size = (size_t)(reader.at - param.start);
        return param.start;
    }
    return NULL;
}

/* `types` has a bit for each type of token that will do. */
static int find(const isom_event *event, const char *name, unsigned types, const char *noun,
                struct token *out) {
    *out = (struct token){0};
    size_t size;
    const void *data = isom_param_data(event, name, &size);
    if (!data)
        return fault_set(&this_event.fault, ISO_E_NOT_FOUND, "the param \"%.128s\" is absent",
                         name ? name : "");
    struct reader reader = reader_of(data, size);
    reader_next(&reader, out);
    return types & 1u << out->type ? 0 : refuse_argument("the param \"%s\" is not %s", name, noun);
}

enum { INTEGER_TOKENS = 1 << TOKEN_UINT | 1 << TOKEN_NEGATIVE };

int isom_param_boolean(const isom_event *event, const char *name, bool *out) {
    struct token token;
    int error = find(event, name, 1 << TOKEN_BOOL, "a boolean", &token);
    if (!error && out)
        *out = token.boolean;
    return error;
}

int isom_param_integer(const isom_event *event, const char *name, int64_t *out) {
    struct token token;
    int error = find(event, name, INTEGER_TOKENS, "an integer", &token);
    if (!error && token.type == TOKEN_UINT && token.uint > INT64_MAX)
        return refuse_argument("the param \"%s\" is too large for a signed 64-bit integer", name);
    if (!error && out)
        *out = token.type == TOKEN_UINT ? (int64_t)token.uint : token.negative;
    return error;
}

int isom_param_number(const isom_event *event, const char *name, double *out) {
    struct token token;
    int error = find(event, name, INTEGER_TOKENS | 1 << TOKEN_FLOAT, "a number", &token);
    if (!error && out)
        *out = token.type == TOKEN_FLOAT  ? token.real
               : token.type == TOKEN_UINT ? (double)token.uint
                                          : (double)token.negative;
    return error;
}

int isom_param_port(const isom_event *event, const char *name, iso_port *out) {
    struct token token;
    int error = find(event, name, 1 << TOKEN_PORT, "a port", &token);
    if (!error && out)
        *out = token.uint;
    return error;
}

int isom_param_descriptor(const isom_event *event, const char *name, int *out) {
    struct token token;
    int error = find(event, name, 1 << TOKEN_EXT, "a descriptor", &token);
    int descriptor = error ? -1 : isom_descriptor_from_ext(token.ext_type, token.bytes, token.size);
    if (!error && descriptor < 0)
        return refuse_argument("the param \"%s\" is not a descriptor", name);
    if (!error && out)
        *out = descriptor;
    return error;
}

int isom_param_string(const isom_event *event, const char *name, const char **out, size_t *size) {
    struct token token;
    int error = find(event, name, 1 << TOKEN_STR | 1 << TOKEN_BIN, "a string or bytes", &token);
    if (!error && out)
        *out = (const char *)token.bytes;
    if (!error && size)
        *size = token.size;
    return error;
}
