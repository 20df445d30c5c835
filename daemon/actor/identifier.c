#include "daemon/actor/identifier.h"

#include <sys/param.h>

static bool may_come_first(char letter) {
    return (letter >= 'a' && letter <= 'z') || (letter >= 'A' && letter <= 'Z') || letter == '_';
}

static bool may_follow(char letter) {
    return may_come_first(letter) || (letter >= '0' && letter <= '9') || letter == '-' || letter == '.';
}

int identifier_check(struct identifier identifier, const char *noun, struct fault *fault) {
    bool is_valid =
        identifier.size && identifier.size <= IDENTIFIER_LIMIT && may_come_first(identifier.text[0]);
    for (size_t at = 1; is_valid && at < identifier.size; at++)
        is_valid = may_follow(identifier.text[at]);
    if (is_valid)
        return 0;
    return fault_set(fault, ISO_E_INVALID,
                     "\"%.*s\" cannot be the name of a %s: use up to %d ASCII letters, digits, underscores, "
                     "hyphens and dots, and begin with a letter or an underscore",
                     (int)MIN(identifier.size, 64), identifier.text, noun, IDENTIFIER_LIMIT);
}
