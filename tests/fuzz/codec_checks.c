#include "tests/fuzz/codec_checks.h"

#include "proto/frame.h"

static bool same_daemon(const struct daemon_id *one, const struct daemon_id *other) {
    return strcmp(one->node, other->node) == 0 && one->incarnation == other->incarnation;
}

void require_hello_survives(const struct hello *hello) {
    scoped_buffer bytes = {0};
    struct hello back;
    hello_write(&bytes, hello);
    require(bytes.size <= PACKET_HEAD_LIMIT && hello_parse(&back, bytes.data, bytes.size));
    require(same_daemon(&back.from, &hello->from) && back.start_time == hello->start_time &&
            back.status == hello->status && back.timestamp == hello->timestamp);
}

void require_packet_survives(const struct packet *packet) {
    scoped_buffer bytes = {0};
    struct packet back;
    packet_write_head(&bytes, packet);
    require(bytes.size <= PACKET_HEAD_LIMIT);
    buffer_append(&bytes, packet->bytes.at, reader_left(&packet->bytes));
    require(packet_parse(&back, bytes.data, bytes.size) && same_daemon(&back.from, &packet->from));
    require(back.session == packet->session && back.echo == packet->echo && back.offset == packet->offset &&
            back.gaps_handled == packet->gaps_handled && back.received == packet->received &&
            back.gaps == packet->gaps && back.ping == packet->ping && back.pong == packet->pong);
    require(
        same_bytes(back.bytes.at, reader_left(&back.bytes), packet->bytes.at, reader_left(&packet->bytes)));
}

void require_record_survives(const struct wire_record *record) {
    scoped_buffer bytes = {0};
    struct wire_record back;
    record_write(&bytes, record);
    require(frame_length(bytes.data) == bytes.size - RECORD_PREFIX_SIZE);
    require(record_parse(&back, bytes.data + RECORD_PREFIX_SIZE, frame_length(bytes.data)));
    require(back.kind == record->kind && back.error == record->error && back.serial == record->serial &&
            back.port == record->port && back.number == record->number);
    require(same_bytes(back.text, back.text_size, record->text, record->text_size));
    require(identifiers_equal(back.identifier, record->identifier));
    require(same_bytes(back.value.data, back.value.size, record->value.data, record->value.size));
}

void require_subject(const char *subject) {
    for (const char *at = subject; *at; at++)
        require(*at > ' ' && *at <= '~');
    require(*subject && subject[strlen(subject) - 1] != '.' && !strstr(subject, ".."));
}

void require_name_survives(enum format format, const char *name, size_t size) {
    struct nats_subject subject = subject_of_topic(format, name, size);
    struct plain_address back;
    require_subject(subject.text);
    require(!strchr(subject.text, '>'));
    require(subject_parse(&back, subject.text + strlen(SUBJECT_ROOT "topic."), &(struct fault){0}) == 0);
    require(back.format == format && same_bytes(back.name, back.size, name, size));
}
