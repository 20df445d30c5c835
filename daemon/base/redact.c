#include "daemon/base/redact.h"

#include "proto/reader.h"
#include "proto/utf8.h"
#include "proto/writer.h"

#include <ctype.h>
#include <limits.h>
#include <string.h>
#include <sys/param.h>

enum { SECRET_DIGITS = 10 };

/* Whether `rest`, which follows `before`, starts a path. Lua shows a long path as "..." and its end. */
static bool starts_path(char before, const char *rest, size_t size) {
    if (!strchr(" \t\n\"'([=:", before) || size < 3)
        return false;
    return (rest[0] == '/' && rest[1] != '/') || memcmp(rest, "...", 3) == 0;
}

/* Whether `rest` starts as ":12: " does. */
static bool starts_line_number(const char *rest, size_t size) {
    size_t end = 1;
    while (end < size && isdigit((unsigned char)rest[end]))
        end++;
    return end > 1 && end + 1 < size && rest[end] == ':' && rest[end + 1] == ' ';
}

static size_t shorten_positions(char *text, size_t size) {
    size_t out = 0, path = 0, file = 0; /* `path` and `file` are offsets in the output */
    bool is_in_path = false;
    for (size_t at = 0; at < size; at++) {
        char byte = text[at], before = ' ';
        if (out)
            before = text[out - 1];
        if (starts_path(before, text + at, size - at)) {
            is_in_path = true;
            path = file = out;
        } else if (is_in_path && byte == ':' && starts_line_number(text + at, size - at)) {
            memmove(text + path, text + file, out - file);
            out -= file - path;
            is_in_path = false;
        } else if (byte == '\n' || (before == ':' && (byte == ' ' || byte == '/'))) {
            is_in_path = false; /* a new line, a new clause or a URL */
        }
        text[out++] = byte;
        if (byte == '/')
            file = out;
    }
    return out;
}

static bool is_in_file_name(char byte) {
    return isalnum((unsigned char)byte) || byte == '_' || byte == '-' || (unsigned char)byte >= 0x80;
}

static size_t replace_folder(char *text, size_t size, const char *folder, size_t folder_size) {
    size_t out = 0;
    for (size_t at = 0; at < size;) {
        size_t end = at + folder_size;
        if (end <= size && (!out || !is_in_file_name(text[out - 1])) &&
            memcmp(text + at, folder, folder_size) == 0 && (end == size || !is_in_file_name(text[end]))) {
            text[out++] = '.';
            at = end;
        } else {
            text[out++] = text[at++];
        }
    }
    return out;
}

size_t redact_folders(char *text, size_t size, const char *script) {
    const char *slash = script ? strrchr(script, '/') : NULL;
    size = shorten_positions(text, size);
    return slash && slash != script ? replace_folder(text, size, script, (size_t)(slash - script)) : size;
}

static size_t hide_numbers(char *out, size_t capacity, const char *text) {
    size_t size = 0;
    while (*text && size + 1 < capacity) {
        size_t digits = strspn(text, "0123456789"), run = digits ? digits : strcspn(text, "0123456789");
        size_t copied = digits >= SECRET_DIGITS ? 1 : MIN(run, capacity - 1 - size);
        memcpy(out + size, digits >= SECRET_DIGITS ? "#" : text, copied);
        size += copied;
        text += run;
    }
    out[size] = '\0';
    return size;
}

void redact(char *out, size_t capacity, const char *text, const char *script) {
    size_t size = hide_numbers(out, capacity, text);
    if (memchr(out, '/', size)) { /* most texts have no path, and every isolate's end records several */
        char path[PATH_MAX];      /* as the text will have it, should a folder's name hold a long number */
        hide_numbers(path, sizeof path, script ? script : "");
        size = redact_folders(out, size, path);
    }
    out[utf8_valid_prefix(out, size)] = '\0';
}

void redact_folders_in_copy(struct buffer *out, const void *text, size_t size, const char *script) {
    buffer_append(out, text, size);
    if (out->size && !out->failed)
        buffer_truncate(out, redact_folders((char *)out->data, out->size, script));
}

static void write_without_folders(struct buffer *out, const struct token *token, const char *script) {
    scoped_buffer text = {0};
    redact_folders_in_copy(&text, token->bytes, token->size, script);
    if (token->type == TOKEN_STR)
        write_str(out, (const char *)text.data, text.size);
    else
        write_bin(out, text.data, text.size);
    out->failed |= text.failed;
}

void redact_folders_in_msgpack(struct buffer *out, const void *msgpack, size_t size, const char *script) {
    struct reader reader = reader_of(msgpack, size);
    struct token token;
    for (const uint8_t *start = reader.at; reader_next(&reader, &token); start = reader.at) {
        if (token.type == TOKEN_STR || token.type == TOKEN_BIN)
            write_without_folders(out, &token, script);
        else
            buffer_append(out, start, (size_t)(reader.at - start));
    }
}
