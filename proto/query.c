#include "proto/query.h"

#include "proto/glob_match.h"
#include "proto/units.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define EXCERPT(text, size) (int)((size) < 64 ? (size) : 64), (text)

int cell_compare(struct cell left, struct cell right, bool descending) {
    if (left.type == CELL_NIL || right.type == CELL_NIL)
        return (left.type == CELL_NIL) - (right.type == CELL_NIL);
    if (left.type != right.type)
        return left.type == CELL_NUMBER ? -1 : 1;
    int order = left.type == CELL_TEXT ? strverscmp(left.text, right.text)
                                       : (left.number > right.number) - (left.number < right.number);
    return descending ? -order : order;
}

int key_find(const struct key *keys, const char *name, size_t size, unsigned *index, struct fault *fault) {
    for (*index = 0; keys[*index].name; ++*index)
        if (strlen(keys[*index].name) == size && memcmp(keys[*index].name, name, size) == 0)
            return 0;
    char known[256] = "";
    for (size_t at = 0; keys->name && at < sizeof known; keys++)
        at += (size_t)snprintf(known + at, sizeof known - at, "%s%s", at ? ", " : "", keys->name);
    return fault_set(fault, ISO_E_INVALID, "there is no key \"%.*s\"; the keys are %s", EXCERPT(name, size),
                     known);
}

static size_t trim(const char **text, size_t size) {
    for (; size && **text == ' '; size--)
        ++*text;
    while (size && (*text)[size - 1] == ' ')
        size--;
    return size;
}

static size_t find_operator(const char *text, size_t size) {
    size_t at = 0;
    while (at < size && !(text[at] && strchr("=!<>", text[at])))
        at++;
    return at;
}

size_t clause_key(const char *text, size_t size, const char **key) {
    *key = text;
    return trim(key, find_operator(text, size));
}

/* Returns the operator's size, or 0 if there is no operator. */
static size_t read_operator(struct clause *clause, const char *text, size_t size) {
    bool ends_in_equals = size > 1 && text[1] == '=';
    if (!size || (*text == '!' && !ends_in_equals))
        return 0;
    clause->is_negated = *text == '!';
    clause->accepts_less = *text == '<';
    clause->accepts_greater = *text == '>';
    clause->accepts_equal = *text == '=' || ends_in_equals;
    return 1 + ends_in_equals;
}

static int read_number(struct clause *clause, enum key_type type, struct fault *fault) {
    const char *value = clause->value;
    if (type == KEY_FLAG) {
        clause->number = strcmp(value, "true") == 0;
        return clause->number || strcmp(value, "false") == 0
                   ? 0
                   : fault_set(fault, ISO_E_INVALID, "\"%s\" is neither true nor false", value);
    }
    /* Plain digits are parsed here, because port ids exceed the largest count that units.h accepts. */
    errno = 0;
    clause->number = strtoull(value, NULL, 10);
    if (*value && !value[strspn(value, "0123456789")])
        return errno ? fault_set(fault, ISO_E_INVALID, "%s is too large a number", value) : 0;
    return type == KEY_SIZE           ? units_parse_size(value, &clause->number, fault)
           : type == KEY_MILLISECONDS ? units_parse_duration(value, &clause->number, fault)
                                      : units_parse_count(value, &clause->number, fault);
}

static int read_clause(struct clause *clause, const struct key *keys, const char *text, size_t size,
                       struct fault *fault) {
    size_t at = find_operator(text, size), operator_size = read_operator(clause, text + at, size - at);
    if (!operator_size)
        return fault_set(fault, ISO_E_INVALID, "write a key, one of = != < <= > >=, and a value");
    const char *name, *value = text + at + operator_size;
    size_t name_size = clause_key(text, size, &name), value_size = trim(&value, size - at - operator_size);
    int error = key_find(keys, name, name_size, &clause->key, fault);
    if (error)
        return error;
    if (value_size > CLAUSE_VALUE_LIMIT || memchr(value, 0, value_size))
        return fault_set(fault, ISO_E_INVALID, "a value has %d bytes at most, and no NUL",
                         CLAUSE_VALUE_LIMIT);
    *(char *)mempcpy(clause->value, value, value_size) = '\0';
    const struct key *key = &keys[clause->key];
    bool is_range = clause->accepts_less || clause->accepts_greater;
    if (is_range && (key->is_list || key->type == KEY_TEXT || key->type == KEY_FLAG))
        return fault_set(fault, ISO_E_INVALID, "%s is not a number, so it takes only = and !=", key->name);
    return key->type == KEY_TEXT || (!value_size && !is_range) ? 0 : read_number(clause, key->type, fault);
}

int filter_add(struct filter *filter, const struct key *keys, const char *text, size_t size,
               struct fault *fault) {
    if (filter->count == FILTER_MAX_CLAUSES)
        return fault_set(fault, ISO_E_INVALID, "there can be %d filters at most", FILTER_MAX_CLAUSES);
    struct fault cause;
    if (read_clause(&filter->clauses[filter->count], keys, text, size, &cause))
        return fault_set(fault, ISO_E_INVALID, "filter \"%.*s\": %s", EXCERPT(text, size), cause.text);
    filter->count++;
    return 0;
}

int sort_order_parse(struct sort_order *order, const struct key *keys, const char *text, size_t size,
                     struct fault *fault) {
    bool descending = size && *text == '-';
    unsigned key;
    struct fault cause;
    if (key_find(keys, text + descending, size - descending, &key, &cause))
        return fault_set(fault, ISO_E_INVALID, "sort: %s", cause.text);
    if (keys[key].is_list)
        return fault_set(fault, ISO_E_INVALID, "sort: %s is a list, which has no order", keys[key].name);
    *order = (struct sort_order){key, descending};
    return 0;
}

bool clause_matches(const struct clause *clause, struct cell cell) {
    if (cell.type == CELL_TEXT)
        return glob_match(clause->value, cell.text, strlen(cell.text), GLOB_STAR_MATCHES_ALL);
    if (cell.type == CELL_NIL || !*clause->value)
        return cell.type == CELL_NIL && !*clause->value;
    return cell.number < clause->number   ? clause->accepts_less
           : cell.number > clause->number ? clause->accepts_greater
                                          : clause->accepts_equal;
}
