/* Parses JSON text into a message, in one pass with one byte of lookahead.
 *
 * An object is known to be a tag only when it closes with one key. So every object is first written as a
 * plain map, and a tag is converted when it closes. */
#include "proto/json/object.h"
#include "proto/json/scan.h"
#include "proto/validate.h"
#include "proto/writer.h"

/* One level of a message takes three brackets as a $map, and an innermost $ext takes two more. */
enum { MAX_OPEN_BRACKETS = 3 * MESSAGE_MAX_DEPTH + 2 };

/* Allows the deepest message to be nested a few levels down in a file. */
enum { MAX_SPAN_DEPTH = MAX_OPEN_BRACKETS + 8 };

struct parser {
    struct json_scanner scanner;
    int open_brackets;
    bool saw_tag; /* so `depth` may have been too low, and must be checked at the end */
};

/* `depth` is the number of the message's containers that enclose the value. */
static bool parse_value(struct parser *parser, int depth);

static bool fail_too_deep(struct json_scanner *scanner, struct json_position position) {
    return json_fail(scanner, position, "too deep; a message may nest %d levels", MESSAGE_MAX_DEPTH);
}

/* Moves to the next element, after `count` others. Returns false after consuming `closer`, or on failure. */
static bool next_element(struct json_scanner *scanner, size_t count, int closer) {
    int byte = json_skip_space(scanner);
    if (byte == closer) {
        json_advance(scanner);
        return false;
    }
    if (count == 0)
        return true;
    if (byte != ',')
        return json_fail_unexpected(scanner, closer == ']' ? "',' or ']'" : "',' or '}'");
    struct json_position comma = scanner->stream->position;
    json_advance(scanner);
    return json_skip_space(scanner) != closer || json_fail(scanner, comma, "a trailing comma; remove it");
}

static bool parse_array(struct parser *parser, struct json_position position, int depth) {
    struct json_scanner *scanner = &parser->scanner;
    if (depth >= MESSAGE_MAX_DEPTH)
        return fail_too_deep(scanner, position);
    size_t header = json_begin_header(scanner), count = 0;
    for (; next_element(scanner, count, ']'); count++)
        if (!parse_value(parser, depth + 1))
            return false;
    return !scanner->error && json_end_header(scanner, header, msgpack_pack_array, count);
}

static struct reader written_from(const struct json_scanner *scanner, size_t offset) {
    return reader_of(scanner->out->data + offset, scanner->out->size - offset);
}

static struct token token_at(const struct json_scanner *scanner, size_t offset) {
    struct reader reader = written_from(scanner, offset);
    struct token token;
    reader_next(&reader, &token);
    return token;
}

static bool parse_key(struct json_scanner *scanner) {
    struct json_stream *stream = scanner->stream;
    struct json_key key = {scanner->out->size, stream->position};
    if (json_peek(scanner) != '"')
        return json_fail_unexpected(scanner, "a key in double quotes");
    if (!json_scan_string(scanner))
        return false;
    if (json_skip_space(scanner) != ':')
        return json_fail_unexpected(scanner, "':'");
    json_advance(scanner);
    buffer_append(&stream->keys, &key, sizeof key);
    return !stream->keys.failed || json_fail_no_memory(scanner);
}

/* Checks the innermost object, which has `count` keys so far. */
static bool check_keys(struct json_scanner *scanner, size_t count) {
    if (count < 2)
        return true;
    const struct buffer *keys = &scanner->stream->keys;
    struct json_key *first = (struct json_key *)(keys->data + keys->size) - count;
    const struct json_key *repeated = json_find_repeated_key(first, count, written_from(scanner, 0));
    if (!repeated)
        return true;
    struct token name = token_at(scanner, repeated->offset);
    return json_fail(scanner, repeated->position, "the key \"%.*s\" is repeated; keep one of them",
                     name.size < 200 ? (int)name.size : 200, name.bytes);
}

/* Replaces the map at offset `header`, whose only key is `tag`, with the value that it encodes. */
static bool convert_tag(struct json_scanner *scanner, struct json_position position, size_t header,
                        const struct json_tag *tag) {
    if (scanner->out->failed)
        return json_fail_no_memory(scanner);
    struct reader value = written_from(scanner, header + 1);
    reader_skip(&value);
    scoped_buffer converted = {0};
    if (!tag->convert(&converted, &value))
        return json_fail(scanner, position,
                         "%s takes %s; a map with that as its only key is written as a $map", tag->name,
                         tag->expected);
    scanner->out->size = header;
    buffer_append(scanner->out, converted.data, converted.size);
    return !converted.failed || json_fail_no_memory(scanner);
}

static bool parse_object(struct parser *parser, struct json_position position, int depth) {
    struct json_scanner *scanner = &parser->scanner;
    const struct json_tag *tag = NULL;
    size_t header = json_begin_header(scanner), count = 0;
    while (next_element(scanner, count, '}')) {
        if (!parse_key(scanner))
            return false;
        struct token first_key = token_at(scanner, header + 1);
        tag = ++count == 1 ? json_find_tag(&first_key) : NULL;
        parser->saw_tag |= tag != NULL;
        if (!tag && depth >= MESSAGE_MAX_DEPTH)
            return fail_too_deep(scanner, position);
        /* Checking at each power of two stops an endless repetition early, and at most doubles the work. */
        if (count >= 1024 && !(count & (count - 1)) && !check_keys(scanner, count))
            return false;
        /* The two arrays inside a $map do not count as levels of the message. */
        if (!parse_value(parser, tag ? depth - 1 : depth + 1))
            return false;
    }
    if (scanner->error || !check_keys(scanner, count))
        return false;
    scanner->stream->keys.size -= count * sizeof(struct json_key);
    if (tag)
        return convert_tag(scanner, position, header, tag);
    if (depth >= MESSAGE_MAX_DEPTH)
        return fail_too_deep(scanner, position);
    return json_end_header(scanner, header, msgpack_pack_map, count);
}

static bool parse_value(struct parser *parser, int depth) {
    struct json_scanner *scanner = &parser->scanner;
    int byte = json_skip_space(scanner);
    if (byte != '[' && byte != '{')
        return byte == '"' ? json_scan_string(scanner) : json_scan_word(scanner);
    struct json_position position = scanner->stream->position;
    if (++parser->open_brackets > MAX_OPEN_BRACKETS)
        return fail_too_deep(scanner, position);
    json_advance(scanner);
    bool parsed = byte == '[' ? parse_array(parser, position, depth) : parse_object(parser, position, depth);
    parser->open_brackets--;
    return parsed;
}

static bool parse_message(struct parser *parser) {
    struct json_scanner *scanner = &parser->scanner;
    struct json_stream *stream = scanner->stream;
    int first = json_peek(scanner);
    stream->value_position = stream->position;
    if (!parse_value(parser, 0))
        return false;
    /* A number has no closing delimiter, so without this check 1,5 or 12:30 would yield a value. */
    if (first != '[' && first != '{' && first != '"') {
        int next = json_peek(scanner);
        if (next != EOF && next != ' ' && next != '\n' && next != '\r' && next != '\t')
            return json_fail_unexpected(scanner, "the end of the value");
    }
    if (scanner->out->failed)
        return json_fail_no_memory(scanner);
    struct reader message = written_from(scanner, scanner->start);
    if (reader_left(&message) > stream->message_limit)
        return json_fail_too_large(scanner);
    if (parser->saw_tag && validate_message(message.at, reader_left(&message), scanner->fault) < 0)
        return fail_too_deep(scanner, stream->value_position);
    return true;
}

void json_stream_init(struct json_stream *stream, json_source *source, void *context, size_t message_limit) {
    *stream = (struct json_stream){
        .source = source, .context = context, .message_limit = message_limit, .position = {1, 1}};
}

void json_stream_deinit(struct json_stream *stream) {
    buffer_deinit(&stream->keys);
}

int json_stream_next(struct json_stream *stream, struct buffer *out, struct fault *fault) {
    struct parser parser = {.scanner = {.stream = stream, .out = out, .start = out->size, .fault = fault}};
    if (out->failed)
        return fault_no_memory(fault);
    if (json_skip_space_and_boms(&parser.scanner) == EOF)
        return parser.scanner.error;
    if (parse_message(&parser))
        return 1;
    buffer_truncate(out, parser.scanner.start);
    return parser.scanner.error;
}

int json_stream_expect_end(struct json_stream *stream, struct fault *fault) {
    struct json_scanner scanner = {.stream = stream, .out = &(struct buffer){0}, .fault = fault};
    if (json_skip_space(&scanner) != EOF)
        json_fail_unexpected(&scanner, "nothing more after the value");
    return scanner.error;
}

static struct json_stream stream_of(const char *text, size_t size) {
    struct json_stream stream;
    json_stream_init(&stream, NULL, NULL, UINT32_MAX);
    if (size) {
        stream.at = text;
        stream.end = text + size;
    }
    return stream;
}

int json_span_to_message(struct buffer *out, const struct json_span *span, struct fault *fault) {
    struct json_stream stream = stream_of(span->text, span->size);
    stream.position = span->position;
    size_t start = out->size;
    int result = json_stream_next(&stream, out, fault);
    if (result == 0) {
        struct json_scanner scanner = {.stream = &stream, .out = out, .start = start, .fault = fault};
        json_fail_unexpected(&scanner, "a value");
        result = scanner.error;
    } else if (result > 0 && (result = json_stream_expect_end(&stream, fault)) < 0) {
        buffer_truncate(out, start);
    }
    json_stream_deinit(&stream);
    return result;
}

int json_to_message(struct buffer *out, const char *text, size_t size, struct fault *fault) {
    return json_span_to_message(out, &(struct json_span){.text = text, .size = size, .position = {1, 1}},
                                fault);
}

/* Returns true if the string that makes up the scanner's output contains a NUL. */
static bool holds_nul(const struct json_scanner *scanner) {
    struct token string = token_at(scanner, 0);
    return memchr(string.bytes, 0, string.size);
}

static bool scan_span_key(struct json_scanner *scanner, struct json_span *span) {
    scanner->out->size = scanner->stream->keys.size = 0;
    if (!parse_key(scanner))
        return false;
    span->key_has_nul = holds_nul(scanner);
    return true;
}

static bool scan_span(struct json_scanner *scanner, struct buffer *spans, bool has_key, int depth) {
    struct json_stream *stream = scanner->stream;
    struct json_span span = {.key_position = stream->position};
    if (has_key && !scan_span_key(scanner, &span))
        return false;
    int byte = json_skip_space(scanner);
    span.text = stream->at;
    span.position = stream->position;
    size_t start = spans->size;
    buffer_append(spans, &span, sizeof span);
    if (spans->failed)
        return json_fail_no_memory(scanner);
    scanner->out->size = 0;
    if (byte == '[' || byte == '{') {
        if (depth == MAX_SPAN_DEPTH)
            return json_fail(scanner, span.position, "too deep; a file may nest %d levels", MAX_SPAN_DEPTH);
        json_advance(scanner);
        for (size_t count = 0; next_element(scanner, count, byte == '[' ? ']' : '}'); count++)
            if (!scan_span(scanner, spans, byte == '{', depth + 1))
                return false;
    } else if (byte != '"') {
        json_scan_word(scanner);
    } else if (json_scan_string(scanner)) {
        span.has_nul = holds_nul(scanner);
    }
    if (scanner->error)
        return false;
    span.size = (size_t)(stream->at - span.text);
    span.count = (spans->size - start) / sizeof span;
    memcpy(spans->data + start, &span, sizeof span);
    return true;
}

int json_list_spans(struct buffer *spans, const char *text, size_t size, struct fault *fault) {
    struct json_stream stream = stream_of(text, size);
    scoped_buffer scratch = {0};
    struct json_scanner scanner = {.stream = &stream, .out = &scratch, .fault = fault};
    json_skip_space_and_boms(&scanner);
    int result = !scanner.error && scan_span(&scanner, spans, false, 0)
                     ? json_stream_expect_end(&stream, fault)
                     : scanner.error;
    json_stream_deinit(&stream);
    return result;
}
