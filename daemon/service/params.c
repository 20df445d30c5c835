#include "daemon/service/params.h"

#include "daemon/base/clock.h"
#include "proto/utf8.h"
#include "proto/validate.h"

enum param_type {
    PARAM_NUMBER,
    PARAM_FLAG,
    PARAM_TEXT,
    PARAM_BYTES,
    PARAM_PORT,
    PARAM_CAPABILITY,
    PARAM_TIMEOUT,
    PARAM_MESSAGE,
};

static const char *const type_descriptions[] = {
    [PARAM_NUMBER] = "an integer from 0 up",
    [PARAM_FLAG] = "true or false",
    [PARAM_TEXT] = "a str of UTF-8",
    [PARAM_BYTES] = "a str or a bin",
    [PARAM_PORT] = "a port id or a port value",
    [PARAM_CAPABILITY] = "a capability value or its integer",
    [PARAM_TIMEOUT] = "whole milliseconds, or -1 for ever",
};

static const struct {
    const char *key;
    enum param_type type;
} param_table[] = {
#define PARAM_ROW(key, type) {#key, type},
    PARAMS(PARAM_ROW)
#undef PARAM_ROW
};

static bool has_type(const struct token *token, enum param_type type) {
    switch (type) {
    case PARAM_FLAG:
        return token->type == TOKEN_BOOL;
    case PARAM_TEXT:
        return token->type == TOKEN_STR && utf8_is_valid(token->bytes, token->size);
    case PARAM_BYTES:
        return token->type == TOKEN_STR || token->type == TOKEN_BIN;
    case PARAM_PORT:
        return token->type == TOKEN_UINT || token->type == TOKEN_PORT;
    case PARAM_CAPABILITY:
        return token->type == TOKEN_UINT || token->type == TOKEN_CAPABILITY;
    case PARAM_TIMEOUT:
        return token->type == TOKEN_UINT ||
               (token->type == TOKEN_NEGATIVE && token->negative == TIMEOUT_FOREVER);
    default:
        return token->type == TOKEN_UINT;
    }
}

/* Returns PARAM_COUNT if `key` is not in the set `keys`. */
static unsigned index_of(const struct token *key, uint64_t keys) {
    for (; keys; keys &= keys - 1)
        if (token_equals(key, param_table[__builtin_ctzll(keys)].key))
            return (unsigned)__builtin_ctzll(keys);
    return PARAM_COUNT;
}

/* Validates a value of any type, and makes `param` a token that spans its undecoded bytes. */
static int read_message(struct reader *reader, struct token *param, struct fault *fault) {
    const uint8_t *start = reader->at;
    if (!reader_skip(reader))
        reader->at = reader->end; /* validate_message then reports where the value is cut short */
    *param = (struct token){.type = TOKEN_BIN, .size = (uint32_t)(reader->at - start), .bytes = start};
    return validate_message(start, param->size, fault);
}

static int read_pair(struct reader *reader, const struct signature *signature, const char *noun,
                     union params *params, struct fault *fault) {
    struct token key;
    if (!reader_expect(reader, &key, TOKEN_STR))
        return fault_set(fault, ISO_E_INVALID, "%s: each %s needs a str as its key", signature->name, noun);
    unsigned index = index_of(&key, signature->required | signature->optional);
    if (index == PARAM_COUNT)
        return fault_set(fault, ISO_E_INVALID, "%s has no %s \"%.*s\"", signature->name, noun,
                         TOKEN_EXCERPT(&key));
    struct token *param = &params->all[index];
    enum param_type type = param_table[index].type;
    if (param_is_given(param))
        return fault_set(fault, ISO_E_INVALID, "%s: the %s %s is given twice", signature->name, noun,
                         param_table[index].key);
    if (type == PARAM_MESSAGE)
        return reader_take_nil(reader) ? 0 : read_message(reader, param, fault);
    if (!reader_next(reader, param) || (param_is_given(param) && !has_type(param, type)))
        return fault_set(fault, ISO_E_INVALID, "%s: the %s %s must be %s", signature->name, noun,
                         param_table[index].key, type_descriptions[type]);
    if (type == PARAM_TIMEOUT && param->type == TOKEN_UINT && param->uint > INT64_MAX)
        param->uint = INT64_MAX;
    return 0;
}

int params_read(struct reader *reader, const struct signature *signature, const char *noun,
                union params *params, struct fault *fault) {
    memset(params, 0, sizeof *params);
    struct token map;
    if (!reader_next(reader, &map) || (map.type != TOKEN_MAP && map.type != TOKEN_NIL))
        return fault_set(fault, ISO_E_INVALID, "%s: the %ss must be a map or nil", signature->name, noun);
    for (uint32_t pair = 0; pair < map.size; pair++) {
        int error = read_pair(reader, signature, noun, params, fault);
        if (error)
            return error;
    }
    for (uint64_t keys = signature->required; keys; keys &= keys - 1)
        if (!param_is_given(&params->all[__builtin_ctzll(keys)]))
            return fault_set(fault, ISO_E_INVALID, "%s needs the %s %s", signature->name, noun,
                             param_table[__builtin_ctzll(keys)].key);
    return 0;
}

int param_copy(const struct token *param, const char *key, char *text, size_t room, struct fault *fault) {
    if (param->size >= room)
        return fault_set(fault, ISO_E_INVALID, "the %s is too long: it holds %zu bytes at most", key,
                         room - 1);
    if (param->size && memchr(param->bytes, 0, param->size))
        return fault_set(fault, ISO_E_INVALID, "the %s holds a NUL", key);
    if (param->size)
        memcpy(text, param->bytes, param->size);
    text[param->size] = '\0';
    return 0;
}
