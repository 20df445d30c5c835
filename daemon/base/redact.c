#include "daemon/base/redact.h"

#include "proto/utf8.h"

#include <ctype.h>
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

void redact(char *out, size_t capacity, const char *text) {
    size_t size = 0;
    while (*text && size + 1 < capacity) {
        size_t digits = strspn(text, "0123456789"), run = digits ? digits : strcspn(text, "0123456789");
        size_t copied = digits >= SECRET_DIGITS ? 1 : MIN(run, capacity - 1 - size);
        memcpy(out + size, digits >= SECRET_DIGITS ? "#" : text, copied);
        size += copied;
        text += run;
    }
    out[utf8_valid_prefix(out, redact_folders(out, size, NULL))] = '\0';
}
