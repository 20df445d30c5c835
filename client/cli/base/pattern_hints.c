#include "client/cli/base/pattern_hints.h"

#include "client/cli/base/arguments.h"
#include "proto/glob_match.h"

static void warn_of_foreign_wildcards(const char *word) {
    scoped_buffer pattern = {0}; /* as it is written between a shell's single quotes */
    char wildcard = '\0';
    for (const char *at = word; *at; at++) {
        if (is_foreign_wildcard(word, at)) {
            wildcard = *at;
            buffer_append_text(&pattern, "*");
        } else if (*at == '\'') {
            buffer_append_text(&pattern, "'\\''");
        } else {
            buffer_append(&pattern, at, 1);
        }
    }
    if (!wildcard || pattern.failed)
        return;
    if (strchr(word, '*'))
        print_warning("the %c in %s is literal, since only * is a wildcard; you may mean the pattern '%.*s'",
                      wildcard, word, (int)pattern.size, (const char *)pattern.data);
    else
        print_warning("%s is a literal name, since only * is a wildcard; you may mean the pattern '%.*s'",
                      word, (int)pattern.size, (const char *)pattern.data);
}

void print_pattern_hints(const char *const *words, size_t count) {
    const char *file = NULL;
    for (size_t index = 0; index < count; index++) {
        warn_of_foreign_wildcards(words[index]);
        if (!file && arguments_may_be_expanded(words[index]))
            file = words[index];
    }
    if (file)
        print_warning("%s is also a file; " QUOTING_ADVICE, file);
}
