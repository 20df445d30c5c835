#include "proto/glob_match.h"

#include <string.h>

/* Each literal part between two stars is matched at its first occurrence in the text. A later occurrence
 * would only leave less text for the rest of the pattern, so there is no backtracking. */
bool glob_match(const char *pattern, const char *text, size_t size, enum glob_mode mode) {
    const char *end = text + size;
    size_t literal = strcspn(pattern, "*");
    if (literal > size || memcmp(pattern, text, literal) != 0)
        return false;
    for (text += literal; pattern[literal]; text += literal) {
        pattern += literal + 1;
        literal = strcspn(pattern, "*");
        if (literal > (size_t)(end - text))
            return false;
        const char *from = pattern[literal] ? text : end - literal; /* the last part must end the text */
        const char *found = memmem(from, (size_t)(end - from), pattern, literal);
        if (!found || (mode == GLOB_STAR_EXCLUDES_AT && memchr(text, '@', (size_t)(found - text))))
            return false;
        text = found;
    }
    return text == end;
}
