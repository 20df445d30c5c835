#include "proto/validate.h"

#include "proto/reader_inline.h"
#include "proto/utf8.h"

enum flaw { FLAW_CUT_SHORT, FLAW_NOT_UTF8, FLAW_RESERVED, FLAW_TOO_DEEP, FLAW_TRAILING };

/* `place` is the token at fault, and what follows it. */
static __attribute__((cold, noinline)) int explain(enum flaw flaw, const void *data, struct reader place,
                                                   struct fault *fault) {
    size_t offset = (size_t)(place.at - (const uint8_t *)data), left = reader_left(&place);
    struct token token;
    switch (flaw) {
    case FLAW_CUT_SHORT:
        return fault_set(fault, ISO_E_INVALID, "the message is %s at byte %zu",
                         left && *place.at == 0xc1 ? "not msgpack" : "cut short", offset);
    case FLAW_NOT_UTF8:
        return fault_set(fault, ISO_E_INVALID,
                         "the string at byte %zu of the message is not UTF-8; send bytes as bin", offset);
    case FLAW_RESERVED:
        reader_next(&place, &token);
        return fault_set(fault, ISO_E_INVALID,
                         "ext type %d, at byte %zu of the message, is reserved; use one below %d",
                         token.ext_type, offset, EXT_FIRST_RESERVED);
    case FLAW_TOO_DEEP:
        return fault_set(fault, ISO_E_INVALID, "the message is too deep at byte %zu: it may nest %d levels",
                         offset, MESSAGE_MAX_DEPTH);
    default:
        return fault_set(fault, ISO_E_INVALID, "the message ends at byte %zu, but %zu more bytes follow",
                         offset, left);
    }
}

int validate_message(const void *data, size_t size, struct fault *fault) {
    struct reader reader = reader_of(data, size);
    uint64_t outer_pending[MESSAGE_MAX_DEPTH];
    uint64_t pending = 1;
    size_t depth = 0;
    while (pending) {
        struct reader place = reader;
        struct token token;
        if (!reader_next_inline(&reader, &token))
            return explain(FLAW_CUT_SHORT, data, place, fault);
        pending--;
        if (token.type == TOKEN_STR) {
            if (!utf8_is_valid(token.bytes, token.size))
                return explain(FLAW_NOT_UTF8, data, place, fault);
        } else if (token.type == TOKEN_ARRAY || token.type == TOKEN_MAP) {
            if (depth == MESSAGE_MAX_DEPTH)
                return explain(FLAW_TOO_DEEP, data, place, fault);
            outer_pending[depth++] = pending;
            pending = token_children(&token);
        } else if (token.type == TOKEN_EXT && token.ext_type >= EXT_FIRST_RESERVED) {
            return explain(FLAW_RESERVED, data, place, fault);
        }
        while (!pending && depth)
            pending = outer_pending[--depth];
    }
    return reader_left(&reader) ? explain(FLAW_TRAILING, data, reader, fault) : 0;
}
