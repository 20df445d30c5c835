#include "tests/unit/proto_tests.h"

#include "tests/unit/runner.h"

void append_hex(struct buffer *out, const char *hex) {
    for (; *(hex += strspn(hex, " ")); hex += 2)
        buffer_append(out, &(uint8_t){(uint8_t)strtoul((char[]){hex[0], hex[1], 0}, NULL, 16)}, 1);
}

void append_repeated(struct buffer *out, const char *text, size_t times) {
    while (times--)
        buffer_append_text(out, text);
}

const char *text_of(struct buffer *buffer) {
    if (!buffer_reserve(buffer, 1))
        abort();
    buffer->data[buffer->size] = '\0';
    return (const char *)buffer->data;
}

int main(void) {
    return run_suite("proto",
                     (TCase *[]){glob_tests(), json_tests(), json_round_trip_tests(), json_stream_tests(),
                                 msgpack_tests(), ring_tests(), text_tests(), NULL});
}
