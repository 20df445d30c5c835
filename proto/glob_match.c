#include "proto/glob_match.h"

#include <string.h>
#include <sys/param.h>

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

/* If both have stars, a text can hold the inner parts of both, so only their two ends can disagree. */
bool glob_overlaps(const char *first, const char *second) {
    const char *first_star = strrchr(first, '*'), *second_star = strrchr(second, '*');
    if (!first_star)
        return glob_match(second, first, strlen(first), GLOB_STAR_MATCHES_ALL);
    if (!second_star)
        return glob_match(first, second, strlen(second), GLOB_STAR_MATCHES_ALL);
    size_t head = MIN(strcspn(first, "*"), strcspn(second, "*"));
    size_t tail = MIN(strlen(first_star + 1), strlen(second_star + 1));
    return memcmp(first, second, head) == 0 &&
           memcmp(strchr(first, '\0') - tail, strchr(second, '\0') - tail, tail) == 0;
}
