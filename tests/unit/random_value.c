#include "tests/unit/random_value.h"

#include "proto/writer.h"

#include <math.h>

#define COUNT(array) (sizeof(array) / sizeof *(array))

uint64_t next_random(uint64_t *state) {
    *state ^= *state << 13;
    *state ^= *state >> 7;
    return *state ^= *state << 17;
}

/* Sizes on both sides of the points at which msgpack's headers grow. */
static size_t random_size(uint64_t *state) {
    static const size_t sizes[] = {0, 1, 1, 1, 2, 2, 3, 4, 8, 15, 16, 31, 32, 255, 256};
    return sizes[next_random(state) % COUNT(sizes)];
}

static void write_random_string(struct buffer *out, uint64_t *state) {
    static const char *const pieces[] = {"a",  "$port", "$map",     "$bin", "\"", "\\",
                                         "\n", "\x7f",  "\xc2\x85", "é",    "😀"};
    scoped_buffer text = {0};
    for (size_t count = random_size(state); count; count--) {
        size_t piece = next_random(state) % (COUNT(pieces) + 1);
        if (piece < COUNT(pieces))
            buffer_append_text(&text, pieces[piece]);
        else
            buffer_append(&text, "", 1);
    }
    write_str(out, text.data, text.size);
}

void write_random_float(struct buffer *out, uint64_t *state) {
    union {
        uint64_t bits;
        double real;
    } value = {next_random(state)};
    write_float(out, isnan(value.real) ? NAN : value.real);
}

void write_random_value(struct buffer *out, uint64_t *state, int levels) {
    uint64_t bits = next_random(state), shift = next_random(state) % 64, bytes[32];
    size_t size = random_size(state), count = size % 18;
    for (size_t index = 0; index * 8 < size; index++)
        bytes[index] = next_random(state);
    uint64_t kind = next_random(state) % (levels ? 15 : 9);
    // clang-format off
    switch (kind) {
    case 0: write_nil(out); return;
    case 1: write_bool(out, bits & 1); return;
    case 2: write_uint(out, bits >> shift); return;
    case 3: write_int(out, (int64_t)bits >> shift); return;
    case 4: write_random_float(out, state); return;
    case 5: write_random_string(out, state); return;
    case 6: write_bin(out, bytes, size); return;
    case 7: write_ext(out, (int8_t)((int)(bits % 224) - 128), bytes, size); return;
    case 8: (shift & 1 ? write_port : write_capability)(out, bits); return;
    case 9: case 10: write_array(out, count); break;
    default: write_map(out, count); break;
    }
    // clang-format on
    while (count--) {
        if (kind == 11)
            write_random_value(out, state, levels - 1);
        else if (kind > 11)
            write_random_string(out, state);
        write_random_value(out, state, levels - 1);
    }
}
