#include "proto/stars.h"

#include <string.h>

/* Each piece between stars takes its first place in the text, so there is no going back. */
bool stars_match(const char *pattern, const char *text) {
    size_t piece = strcspn(pattern, "*");
    if (!pattern[piece])
        return strcmp(pattern, text) == 0;
    if (strncmp(pattern, text, piece) != 0)
        return false;
    const char *end = text + strlen(text);
    for (;;) {
        text += piece;
        pattern += piece + 1;
        piece = strcspn(pattern, "*");
        if (piece > (size_t)(end - text))
            return false;
        if (!pattern[piece])
            return memcmp(end - piece, pattern, piece) == 0;
        if (!(text = memmem(text, (size_t)(end - text), pattern, piece)))
            return false;
    }
}
