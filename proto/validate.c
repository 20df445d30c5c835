#include "proto/validate.h"

#include "proto/descriptor.h"
#include "proto/reader_inline.h"
#include "proto/utf8.h"

enum defect { DEFECT_TRUNCATED, DEFECT_NOT_UTF8, DEFECT_RESERVED, DEFECT_TOO_DEEP, DEFECT_TRAILING };

/* Words the error. `rest` starts at the offending token. */
static __attribute__((cold, noinline)) int explain(enum defect defect, const void *data, struct reader rest,
                                                   struct fault *fault) {
    size_t offset = (size_t)(rest.at - (const uint8_t *)data), left = reader_left(&rest);
    struct token token;
    switch (defect) {
    case DEFECT_TRUNCATED:
        return fault_set(fault, ISO_E_INVALID, "the message is %s at byte %zu",
                         left && *rest.at == 0xc1 ? "not msgpack" : "cut short", offset);
    case DEFECT_NOT_UTF8:
        return fault_set(fault, ISO_E_INVALID,
                         "the string at byte %zu of the message is not UTF-8; send bytes as bin", offset);
    case DEFECT_RESERVED:
        reader_next(&rest, &token);
        if (token_is_descriptor(&token) && left - reader_left(&rest) == DESCRIPTOR_VALUE_SIZE)
            return fault_set(fault, ISO_E_INVALID,
                             "the descriptor at byte %zu of the message came without its file, or is where "
                             "none may be: only a post, a call, an answer or a part takes descriptors",
                             offset);
        return fault_set(fault, ISO_E_INVALID,
                         "ext type %d, at byte %zu of the message, is reserved; use one below %d",
                         token.ext_type, offset, EXT_FIRST_RESERVED);
    case DEFECT_TOO_DEEP:
        return fault_set(fault, ISO_E_INVALID, "the message is too deep at byte %zu: it may nest %d levels",
                         offset, MESSAGE_MAX_DEPTH);
    default:
        return fault_set(fault, ISO_E_INVALID, "the message ends at byte %zu, but %zu more bytes follow",
                         offset, left);
    }
}

static inline __attribute__((always_inline)) int validate(const void *data, size_t size,
                                                          bool takes_descriptors, struct fault *fault) {
    struct reader reader = reader_of(data, size);
    uint64_t outer_pending[MESSAGE_MAX_DEPTH];
    uint64_t pending = 1;
    size_t depth = 0;
    while (pending) {
        struct reader rest = reader;
        struct token token;
        if (!reader_next_inline(&reader, &token))
            return explain(DEFECT_TRUNCATED, data, rest, fault);
        pending--;
        if (token.type == TOKEN_STR) {
            if (!utf8_is_valid(token.bytes, token.size))
                return explain(DEFECT_NOT_UTF8, data, rest, fault);
        } else if (token.type == TOKEN_ARRAY || token.type == TOKEN_MAP) {
            if (depth == MESSAGE_MAX_DEPTH)
                return explain(DEFECT_TOO_DEEP, data, rest, fault);
            outer_pending[depth++] = pending;
            pending = token_children(&token);
        } else if (token.type == TOKEN_EXT && token.ext_type >= EXT_FIRST_RESERVED) {
            if (!takes_descriptors || !token_is_descriptor(&token) ||
                reader.at - rest.at != DESCRIPTOR_VALUE_SIZE)
                return explain(DEFECT_RESERVED, data, rest, fault);
        }
        while (!pending && depth)
            pending = outer_pending[--depth];
    }
    return reader_left(&reader) ? explain(DEFECT_TRAILING, data, reader, fault) : 0;
}

int validate_message(const void *data, size_t size, struct fault *fault) {
    return validate(data, size, false, fault);
}

int validate_message_with_descriptors(const void *data, size_t size, struct fault *fault) {
    return validate(data, size, true, fault);
}
