/* What daemons say to each other, without a daemon. Each step of an input goes to every parser; then all of
 * them, each behind its length, make a stream. */
#include "daemon/cluster/wire/byte_stream.h"
#include "daemon/cluster/wire/subject.h"
#include "proto/frame.h"
#include "proto/utf8.h"
#include "tests/fuzz/codec_checks.h"

#include <sys/param.h>

static void try_parsers(struct reader bytes) {
    size_t size = reader_left(&bytes);
    struct hello hello;
    struct packet packet;
    struct wire_record record;
    if (hello_parse(&hello, bytes.at, size))
        require_hello_survives(&hello);
    if (packet_parse(&packet, bytes.at, size)) {
        require(packet.bytes.at > bytes.at && packet.bytes.end == bytes.end);
        require_packet_survives(&packet);
    }
    if (record_parse(&record, bytes.at, size)) {
        require(record.error <= 0 && record.error >= ISO_E_UNREACHABLE);
        require(utf8_is_valid(record.text, record.text_size));
        require(!record.identifier.size ? !record.identifier.text
                                        : record_takes_identifier(record.kind) &&
                                              utf8_is_valid(record.identifier.text, record.identifier.size));
        require(record.value.data || (record.kind != RECORD_PART && !record_is_call(record.kind)));
        require_record_survives(&record);
    }
}

static void try_subject(struct reader step) {
    struct token text;
    struct plain_address address;
    struct fault fault;
    char tail[INPUT_LIMIT];
    if (!reader_expect(&step, &text, TOKEN_STR))
        return;
    snprintf(tail, sizeof tail, "%.*s", (int)text.size, (const char *)text.bytes);
    int error = subject_parse(&address, tail, &fault);
    if (error)
        require_explained(error, &fault);
    else if (address.size)
        require_name_survives(address.format, address.name, address.size);
}

/* However packets cut a stream, and though each comes twice, its records come out whole and once. */
static void try_stream(struct reader input, size_t piece_size) {
    scoped_buffer all = {0};
    for (struct reader rest = input, step; next_step(&rest, &step);) {
        buffer_append(&all, &(uint32_t){htobe32((uint32_t)reader_left(&step))}, RECORD_PREFIX_SIZE);
        buffer_append(&all, step.at, reader_left(&step));
    }
    struct byte_stream stream = {0};
    struct reader record, step;
    for (size_t offset = 0; offset < all.size; offset += piece_size) {
        struct packet packet = {
            .offset = offset, .bytes = reader_of(all.data + offset, MIN(2 * piece_size, all.size - offset))};
        require(byte_stream_receive(&stream, &packet));
        for (enum byte_stream_result result;
             (result = byte_stream_next_record(&stream, &packet.bytes, INPUT_LIMIT, &record));) {
            require(result == BYTE_STREAM_RECORD && next_step(&input, &step));
            require(same_bytes(record.at, reader_left(&record), step.at, reader_left(&step)));
        }
    }
    require(!reader_left(&input) && stream.received == all.size && !stream.gaps);
    byte_stream_reset(&stream);
}

static void run(const uint8_t *data, size_t size) {
    for (struct reader input = reader_of(data, size), step; next_step(&input, &step);) {
        try_parsers(step_bytes(step));
        try_subject(step);
    }
    try_stream(reader_of(data, size), 1 + size % 23);
}

const struct target codec_target = {"codec", run, .rounds = 1000};
