#include "client/lib/frame/message.h"

#include "proto/fault.h"
#include "proto/frame.h"
#include "proto/reader_inline.h"

#include <stdlib.h>

iso_message *message_new(uint32_t frame_size) {
    iso_message *message = malloc(sizeof *message + frame_size);
    if (!message)
        return NULL;
    /* Field by field: gcc clears a struct of this size with a string instruction, which is slow to start. */
    message->next = NULL;
    message->connection = NULL;
    message->id = message->port = message->missed = message->job = message->attempt = 0;
    message->published_ms = 0;
    message->sender = (iso_sender){0, -1, -1};
    message->data = NULL;
    message->text = message->queue = message->method = NULL;
    message->open_call = NULL;
    message->descriptors = NULL;
    message->context = NULL;
    message->size = 0;
    message->frame_size = frame_size;
    message->kind = 0;
    message->status = 0;
    message->undelivered = message->fatal = message->has_failed_answer = message->is_timed = false;
    message->is_retained = message->is_stream = false;
    return message;
}

iso_message *message_new_failure(uint64_t id, int status, const char *text) {
    iso_message *message = message_new(0);
    if (message) {
        message->kind = ISO_RESULT;
        message->id = id;
        message->status = (int16_t)status;
        message->text = text;
    }
    return message;
}

READER_INLINE bool read_uint(struct reader *reader, uint64_t *out) {
    struct token token;
    bool found = reader_next_inline(reader, &token) && token.type == TOKEN_UINT;
    *out = token.uint;
    return found;
}

/* Reads a uid or pid, which is nil for a sender on another machine. */
READER_INLINE bool read_credential(struct reader *reader, int64_t *out) {
    struct token token;
    bool found = reader_next_inline(reader, &token);
    *out = token.type == TOKEN_UINT ? (int64_t)token.uint : -1;
    return found;
}

/* Turns a msgpack str in the frame into a C string, by moving it one byte back, over its header. */
static inline const char *terminate_in_place(const struct token *token) {
    char *text = (char *)token->bytes - 1;
    memmove(text, token->bytes, token->size);
    text[token->size] = '\0';
    return text;
}

static void read_info_field(iso_message *message, const struct token *key, const struct token *value) {
    if (value->type == TOKEN_STR && token_equals(key, "method"))
        message->method = terminate_in_place(value);
    else if (value->type == TOKEN_BOOL && message->id && token_equals(key, "stream"))
        message->is_stream = value->boolean;
    else if (value->type == TOKEN_UINT && token_equals(key, "missed"))
        message->missed = value->uint;
    else if (value->type == TOKEN_UINT && message->id && token_equals(key, "job"))
        message->job = value->uint;
    else if (value->type == TOKEN_UINT && message->id && token_equals(key, "attempt"))
        message->attempt = value->uint;
    else if (value->type == TOKEN_STR && message->id && token_equals(key, "queue"))
        message->queue = terminate_in_place(value);
    else if (value->type == TOKEN_BOOL && token_equals(key, "timed"))
        message->is_timed = value->boolean;
    else if (value->type == TOKEN_BOOL && token_equals(key, "retained"))
        message->is_retained = value->boolean;
    else if (value->type == TOKEN_UINT && token_equals(key, "published_ms"))
        message->published_ms = value->uint;
}

/* Reads the map of a delivery's `info` or of a result's `error` into the message. */
READER_INLINE bool read_fields(iso_message *message, struct reader *reader, uint32_t pairs) {
    bool is_error = message->kind == ISO_RESULT;
    while (pairs--) {
        struct token key, value;
        if (!reader_expect(reader, &key, TOKEN_STR))
            return false;
        struct reader start = *reader;
        if (!reader_next(reader, &value))
            return false;
        for (uint64_t child = 0; child < token_children(&value); child++)
            if (!reader_skip(reader))
                return false;
        if (value.type == TOKEN_STR && token_equals(&key, is_error ? "message" : "name")) {
            message->text = terminate_in_place(&value);
        } else if (!is_error) {
            read_info_field(message, &key, &value);
        } else if (value.type == TOKEN_STR && token_equals(&key, "code")) {
            message->status = (int16_t)error_from_name((const char *)value.bytes, value.size);
        } else if (value.type == TOKEN_STR && token_equals(&key, "name")) {
            message->method = terminate_in_place(&value);
        } else if (value.type == TOKEN_BOOL && token_equals(&key, "delivered")) {
            message->undelivered = !value.boolean;
        } else if (value.type == TOKEN_BOOL && token_equals(&key, "fatal")) {
            message->fatal = value.boolean;
        } else if (token_equals(&key, "data")) {
            message->data = start.at;
            message->size = (uint32_t)(reader->at - start.at);
        }
    }
    return true;
}

static bool read_payload(iso_message *message, const struct reader *reader) {
    message->data = reader->at;
    message->size = (uint32_t)reader_left(reader);
    return message->size > 0;
}

READER_INLINE bool parse_delivery(iso_message *message, struct reader *reader) {
    struct token sender, info;
    if (!read_uint(reader, &message->port) || !read_uint(reader, &message->id) ||
        !reader_expect(reader, &sender, TOKEN_ARRAY) || sender.size < 3 ||
        !read_uint(reader, &message->sender.id) || !read_credential(reader, &message->sender.uid) ||
        !read_credential(reader, &message->sender.pid))
        return false;
    for (uint32_t index = 3; index < sender.size; index++)
        if (!reader_skip(reader))
            return false;
    message->kind = message->id ? ISO_CALL : ISO_POST;
    return reader_next(reader, &info) &&
           (info.type == TOKEN_NIL || (info.type == TOKEN_MAP && read_fields(message, reader, info.size))) &&
           read_payload(message, reader);
}

READER_INLINE bool parse_result(iso_message *message, struct reader *reader) {
    struct token error;
    message->kind = ISO_RESULT;
    if (!read_uint(reader, &message->id) || !reader_next(reader, &error))
        return false;
    if (error.type == TOKEN_NIL)
        return read_payload(message, reader);
    message->status = ISO_E_FAILED;
    message->text = "no reason was given";
    if (error.type != TOKEN_MAP || !read_fields(message, reader, error.size))
        return false;
    if (!message->id && !read_uint(reader, &message->ordinal))
        message->ordinal = 0;
    return true;
}

bool message_parse(iso_message *message) {
    struct reader reader = reader_of(message->frame, message->frame_size);
    struct token array;
    uint64_t kind;
    if (!reader_expect(&reader, &array, TOKEN_ARRAY) || !read_uint(&reader, &kind))
        return false;
    if (kind == FRAME_DELIVERY)
        return parse_delivery(message, &reader);
    message->frame_kind = kind <= UINT8_MAX ? (uint8_t)kind : 0;
    switch (kind) {
    case FRAME_RESULT:
        return parse_result(message, &reader);
    case FRAME_PART:
        message->kind = ISO_PART;
        return read_uint(&reader, &message->id) && read_payload(message, &reader);
    case FRAME_READ:
        return read_uint(&reader, &message->id) && read_uint(&reader, &message->bytes_read);
    case FRAME_DESCRIPTORS:
    case FRAME_CANCEL:
    case FRAME_BEGIN:
        return read_uint(&reader, &message->id);
    default:
        return true;
    }
}

static inline __attribute__((always_inline)) void detach(iso_message *message) {
    if (message->kind == ISO_CALL)
        open_call_end(message->open_call);
    connection_unref(message->connection);
    message->connection = NULL;
}

void message_detach(iso_message *message) {
    if (message->connection)
        detach(message);
}

void iso_message_finish(iso_message *message) {
    if (!message->connection || (message->kind != ISO_POST && !message->job))
        return;
    connection_report_finished(message->connection, message->id, message->is_urgent);
    message_detach(message);
}

void iso_message_fail(iso_message *message, const char *text) {
    if (!message->connection)
        return;
    connection_report_failed(message->connection, message->id, text ? text : "no reason was given");
    message_detach(message);
}

void iso_message_free(iso_message *message) {
    if (!message)
        return;
    if (message->connection) {
        if (message->kind == ISO_POST || (message->job && !message->has_failed_answer))
            connection_report_finished(message->connection, message->id, message->is_urgent);
        else if (message->job)
            connection_report_failed(message->connection, message->id,
                                     "the worker dropped the job after it could not send its answer");
        else
            connection_report_failed(message->connection, message->id,
                                     "the callee dropped the call without answering it");
        detach(message);
    }
    if (message->descriptors)
        batch_free(message->descriptors);
    free(message);
}

const void *iso_message_data(const iso_message *message, size_t *size) {
    if (size)
        *size = message->size;
    return message->data;
}

iso_kind iso_message_kind(const iso_message *message) {
    return message->kind;
}

bool iso_message_is_call(const iso_message *message) {
    return message->kind == ISO_CALL;
}

iso_port iso_message_port(const iso_message *message) {
    return message->kind == ISO_RESULT ? 0 : message->port;
}

iso_sender iso_message_sender(const iso_message *message) {
    return message->sender;
}

const char *iso_message_name(const iso_message *message) {
    return message->kind == ISO_RESULT ? NULL : message->text;
}

const char *iso_message_method(const iso_message *message) {
    return message->kind == ISO_RESULT ? NULL : message->method;
}

bool iso_message_takes_parts(const iso_message *message) {
    return message->kind == ISO_CALL && (message->is_stream || message->job);
}

bool iso_message_ends_stream(const iso_message *message) {
    return message->kind == ISO_RESULT && message->is_stream;
}

iso_message *iso_message_call(const iso_message *message) {
    return message_is_notice(message) ? message->subject : NULL;
}

void iso_message_set_context(iso_message *message, void *context) {
    message->context = context;
}

void *iso_message_context(const iso_message *message) {
    return message->context;
}

uint64_t iso_message_missed(const iso_message *message) {
    return message->missed;
}

bool iso_message_is_retained(const iso_message *message) {
    return message->is_retained;
}

uint64_t iso_message_published_ms(const iso_message *message) {
    return message->published_ms;
}

iso_job iso_message_job(const iso_message *message) {
    return message->job;
}

uint64_t iso_message_attempt(const iso_message *message) {
    return message->attempt;
}

const char *iso_message_queue(const iso_message *message) {
    return !message->job ? NULL : message->queue ? message->queue : message->text;
}

iso_ticket iso_message_ticket(const iso_message *message) {
    return message->kind == ISO_RESULT || message->kind == ISO_PART ? message->id : 0;
}

int iso_message_status(const iso_message *message) {
    return message->status;
}

const char *iso_message_error(const iso_message *message) {
    return message->status ? message->text : NULL;
}

const char *iso_message_error_name(const iso_message *message) {
    return message->status ? message->method : NULL;
}

bool iso_message_delivered(const iso_message *message) {
    return !message->undelivered;
}

iso_job iso_message_enqueued(const iso_message *message) {
    return message->kind == ISO_RESULT && !message->status ? result_as_number(message) : 0;
}

static uint64_t read_number(struct reader reader) {
    struct token token;
    bool found = reader_next(&reader, &token) && (token.type == TOKEN_UINT || token.type == TOKEN_NEGATIVE ||
                                                  token.type == TOKEN_PORT || token.type == TOKEN_CAPABILITY);
    return found ? token.uint : 0;
}

uint64_t result_as_number(const iso_message *result) {
    return read_number(reader_of(result->data, result->size));
}

uint64_t result_get_number(const iso_message *result, const char *key) {
    return map_get_number(result->data, result->size, key);
}

static struct reader find_in_map(struct reader reader, const char *key) {
    struct token map, found;
    if (!reader_expect(&reader, &map, TOKEN_MAP))
        return (struct reader){0};
    for (uint32_t pair = 0; pair < map.size && reader_next(&reader, &found); pair++) {
        for (uint64_t child = 0; child < token_children(&found); child++) /* a key may be a container */
            if (!reader_skip(&reader))
                return (struct reader){0};
        const uint8_t *start = reader.at;
        if (!reader_skip(&reader))
            break;
        if (token_equals(&found, key))
            return (struct reader){start, reader.at};
    }
    return (struct reader){0};
}

bool result_get_flag(const iso_message *result, const char *key) {
    struct reader value = find_in_map(reader_of(result->data, result->size), key);
    struct token flag;
    return value.at && reader_expect(&value, &flag, TOKEN_BOOL) && flag.boolean;
}

uint64_t map_get_number(const void *msgpack, size_t size, const char *key) {
    return read_number(find_in_map(reader_of(msgpack, size), key));
}

struct reader result_find(const iso_message *result, const char *key) {
    return find_in_map(reader_of(result->data, result->size), key);
}

bool message_view_retained(iso_message *value, struct reader row) {
    struct reader name_field = find_in_map(row, "name"), encoded_field = find_in_map(row, "encoded");
    struct token name, encoded;
    if (!reader_expect(&name_field, &name, TOKEN_STR) || !reader_expect(&encoded_field, &encoded, TOKEN_BIN))
        return false;
    value->kind = ISO_POST;
    value->is_retained = true;
    value->published_ms = read_number(find_in_map(row, "published_ms"));
    value->data = encoded.bytes;
    value->size = encoded.size;
    value->text = terminate_in_place(&name);
    return true;
}

void result_make_failure(iso_message *result, int status, const struct token *text) {
    result->status = (int16_t)status;
    result->text = terminate_in_place(text);
    result->data = NULL;
    result->size = 0;
}
