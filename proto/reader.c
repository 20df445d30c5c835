#include "proto/reader.h"

#include "proto/reader_inline.h"

struct token reader_slow_path(const uint8_t **at, const uint8_t *end, uint8_t first) {
    struct reader reader = {*at, end};
    struct token token = {0};
    *at = reader_slow_path_inline(&reader, &token, first) ? reader.at : NULL;
    return token;
}

bool reader_skip(struct reader *reader) {
    /* Every value takes a byte at least, which keeps `pending` far from overflowing. */
    for (uint64_t pending = 1; pending; pending--) {
        struct token token;
        if (pending > reader_left(reader) || !reader_next(reader, &token))
            return false;
        pending += token_children(&token);
    }
    return true;
}
