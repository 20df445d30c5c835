/* The validator, and JSON both ways. */
#include "proto/json.h"
#include "proto/utf8.h"
#include "proto/validate.h"
#include "tests/fuzz/fuzz.h"
#include "tests/unit/second_opinion.h"

#include <cJSON.h>
#include <math.h>
#include <sys/param.h>

static void judge(const uint8_t *data, size_t size) {
    struct fault fault;
    int error = validate_message(data, size, &fault);
    require(second_opinion(data, size) == (error ? OPINION_INVALID : OPINION_VALID));
    if (error) {
        require_explained(error, &fault);
        require(error == ISO_E_INVALID && strstr(fault.text, "at byte "));
    }
}

static void run_validator(const uint8_t *data, size_t size) {
    struct reader contents = step_bytes(reader_of(data, size));
    judge(data, size);
    if (contents.at != data)
        judge(contents.at, reader_left(&contents));
}

static bool same_token(const struct token *one, const struct token *other) {
    if (one->type != other->type || one->size != other->size)
        return false;
    if (one->type == TOKEN_STR || one->type == TOKEN_BIN || one->type == TOKEN_EXT)
        return one->ext_type == other->ext_type && same_bytes(one->bytes, one->size, other->bytes, one->size);
    return one->uint == other->uint || (one->type == TOKEN_FLOAT && isnan(one->real) && isnan(other->real));
}

/* JSON keeps the value, though not how wide its encoding was. */
static void require_round_trip(const uint8_t *data, size_t size, const struct buffer *json) {
    scoped_buffer back = {0};
    require(json_to_message(&back, (const char *)json->data, json->size, &(struct fault){0}) == 0);
    struct reader before = reader_of(data, size), after = reader_of(back.data, back.size);
    for (struct token one, other; reader_next(&before, &one);)
        require(reader_next(&after, &other) && same_token(&one, &other));
    require(!reader_left(&after));
}

static void require_fit_for_a_terminal(const struct buffer *json) {
    for (size_t at = 0, length; at < json->size; at += length) {
        uint32_t code_point;
        length = utf8_decode(json->data + at, json->size - at, &code_point);
        require(length && !utf8_is_control(code_point));
    }
}

static void run_to_json(const uint8_t *data, size_t size) {
    scoped_buffer json = {0};
    struct fault fault;
    int error = json_from_message(&json, data, size, &fault);
    require(error == validate_message(data, size, &(struct fault){0}));
    if (error) {
        require_explained(error, &fault);
        require(!json.size);
        return;
    }
    require_fit_for_a_terminal(&json);
    require_round_trip(data, size, &json);
    cJSON *tree = cJSON_ParseWithLength((const char *)json.data, json.size);
    require(tree);
    cJSON_Delete(tree);
}

struct pieces {
    struct reader rest;
    size_t size;
};

static ssize_t next_piece(void *context, const char **text, struct fault *fault) {
    (void)fault;
    struct pieces *pieces = context;
    size_t size = MIN(pieces->size, reader_left(&pieces->rest));
    *text = (const char *)pieces->rest.at;
    pieces->rest.at += size;
    return (ssize_t)size;
}

static bool read_in_pieces(struct buffer *out, struct pieces pieces, struct fault *fault) {
    struct json_stream stream;
    json_stream_init(&stream, next_piece, &pieces, UINT32_MAX);
    bool is_read = json_stream_next(&stream, out, fault) == 1 && json_stream_expect_end(&stream, fault) == 0;
    json_stream_deinit(&stream);
    return is_read;
}

static void run_from_json(const uint8_t *data, size_t size) {
    scoped_buffer message = {0};
    scoped_buffer streamed = {0};
    scoped_buffer spans = {0};
    scoped_buffer spanned = {0};
    struct fault fault, stream_fault = {0};
    int error = json_to_message(&message, (const char *)data, size, &fault);
    require(read_in_pieces(&streamed, (struct pieces){reader_of(data, size), 1 + size % 5}, &stream_fault) ==
            !error);
    bool is_spanned = !json_list_spans(&spans, (const char *)data, size, &(struct fault){0}) &&
                      !json_span_to_message(&spanned, (const void *)spans.data, &(struct fault){0});
    require(is_spanned == !error);
    if (error) {
        require_explained(error, &fault);
        require(error == ISO_E_INVALID && !message.size && strstr(fault.text, ", column "));
        require(!stream_fault.code || strcmp(stream_fault.text, fault.text) == 0);
        return;
    }
    require(same_bytes(message.data, message.size, streamed.data, streamed.size));
    require(same_bytes(message.data, message.size, spanned.data, spanned.size));
    require(second_opinion(message.data, message.size) == OPINION_VALID);
    run_to_json(message.data, message.size);
}

const struct target validator_target = {"validator", run_validator, .rounds = 2000};
const struct target to_json_target = {"to_json", run_to_json, .rounds = 1000};
const struct target from_json_target = {"from_json", run_from_json, .takes_text = true, .rounds = 1000};
