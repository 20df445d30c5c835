#include "daemon/service/config/field.h"

#include "daemon/actor/identifier.h"
#include "daemon/actor/name.h"
#include "daemon/base/spelling.h"
#include "proto/units.h"

#include <inttypes.h>
#include <limits.h>
#include <search.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>

enum { EXCERPT_SIZE = 80 };

struct seen_name {
    const char *kind, *path;
    struct json_position position;
    char name[];
};

void *config_allocate(struct config_loader *loader, size_t size) {
    struct buffer *allocations = &loader->config->allocations;
    if (loader->error)
        return NULL;
    void *block = buffer_reserve(allocations, sizeof block) ? calloc(1, size) : NULL;
    if (block)
        buffer_append(allocations, &block, sizeof block);
    else
        loader->error = fault_no_memory(loader->fault);
    return block;
}

char *config_copy(struct config_loader *loader, const char *text) {
    size_t size = strlen(text) + 1;
    char *copy = config_allocate(loader, size);
    return copy ? memcpy(copy, text, size) : NULL;
}

/* Appends the keys that lead to the field, such as access[2].send[0]. */
static void append_key_path(struct buffer *out, const struct config_field *field) {
    if (!field->parent)
        return;
    append_key_path(out, field->parent);
    char step[EXCERPT_SIZE + 2];
    if (field->json->string)
        snprintf(step, sizeof step, "%s%.*s", out->size ? "." : "", EXCERPT_SIZE, field->json->string);
    else
        snprintf(step, sizeof step, "[%zu]", field->index);
    buffer_append_text(out, step);
}

__attribute__((format(printf, 4, 0))) static void format_error(struct fault *out,
                                                               const struct config_field *field,
                                                               struct json_position position,
                                                               const char *format, va_list arguments) {
    char cause[sizeof out->text];
    vsnprintf(cause, sizeof cause, format, arguments);
    scoped_buffer keys = {0};
    append_key_path(&keys, field);
    fault_format(out, ISO_E_INVALID, "%s, line %" PRIu64 ", column %" PRIu64 ": %.*s%s%s",
                 field->loader->path, position.line, position.column, (int)keys.size,
                 keys.size ? (const char *)keys.data : "", keys.size ? ": " : "", cause);
}

void field_fail_at(const struct config_field *field, struct json_position position, const char *format, ...) {
    if (field->loader->error)
        return;
    va_list arguments;
    va_start(arguments, format);
    format_error(field->loader->fault, field, position, format, arguments);
    va_end(arguments);
    field->loader->error = ISO_E_INVALID;
}

void field_warn(const struct config_field *field, const char *format, ...) {
    struct config_loader *loader = field->loader;
    struct fault warning;
    va_list arguments;
    va_start(arguments, format);
    format_error(&warning, field, field->span->position, format, arguments);
    va_end(arguments);
    buffer_append(&loader->config->warnings, warning.text, strlen(warning.text) + 1);
    if (loader->config->warnings.failed && !loader->error)
        loader->error = fault_no_memory(loader->fault);
}

void field_fail_type(const struct config_field *field, const char *expected) {
    const cJSON *value = field->json;
    if (cJSON_IsObject(value) || cJSON_IsArray(value))
        field_fail(field, "expected %s, found %s", expected, cJSON_IsObject(value) ? "an object" : "a list");
    else
        field_fail(field, "expected %s, found %.*s", expected, (int)MIN(field->span->size, EXCERPT_SIZE),
                   field->span->text);
}

static void check_key(const struct config_field *field) {
    if (field->json && field->span->key_has_nul)
        field_fail_key(field, "a key cannot hold \\u0000");
}

struct config_field field_first(const struct config_field *field, int type) {
    if (field_is_given(field) && field->json->type != type)
        field_fail_type(field, type == cJSON_Object ? "an object in { }" : "a list in [ ]");
    if (!field_is_given(field))
        return (struct config_field){0};
    struct config_field first = {field->loader, field, field->json->child, field->span + 1, 0};
    check_key(&first);
    return first;
}

void field_advance(struct config_field *field) {
    field->json = field->json->next;
    field->span += field->span->count;
    field->index++;
    check_key(field);
}

void *field_grow_array(const struct config_field *field, void *entries, size_t count, size_t entry_size) {
    if (!field_is_given(field) || !field->json->child)
        return entries;
    void *grown = realloc(entries, (count + (size_t)cJSON_GetArraySize(field->json)) * entry_size);
    if (!grown)
        field->loader->error = fault_no_memory(field->loader->fault);
    return grown ? grown : entries;
}

static int compare_seen_names(const void *left, const void *right) {
    const struct seen_name *a = left, *b = right;
    int order = strcmp(a->kind, b->kind);
    return order ? order : strcmp(a->name, b->name);
}

void field_check_unique(const struct config_field *field, const char *kind, const char *name) {
    if (!field_is_given(field))
        return;
    struct config_loader *loader = field->loader;
    size_t size = strlen(name) + 1;
    struct seen_name *seen = malloc(sizeof *seen + size), **first = NULL;
    if (seen) {
        *seen = (struct seen_name){kind, loader->path, field->span->key_position};
        memcpy(seen->name, name, size);
        first = tsearch(seen, &loader->seen_names, compare_seen_names);
    }
    if (first && *first == seen)
        return;
    free(seen);
    if (!first)
        loader->error = fault_no_memory(loader->fault);
    else
        field_fail_key(field,
                       "the %s \"%.*s\" is repeated: it is also in %s, line %" PRIu64 ", column %" PRIu64
                       "; keep one of them",
                       kind, EXCERPT_SIZE, name, (*first)->path, (*first)->position.line,
                       (*first)->position.column);
}

static size_t distance_to_key(const char *given, const char *key) {
    return edit_distance(given, strlen(given), key, strlen(key));
}

static const char *nearest_key(const char *given, const char *const *keys) {
    const char *best = *keys;
    for (; *keys; keys++)
        if (distance_to_key(given, *keys) < distance_to_key(given, best))
            best = *keys;
    return best;
}

/* Returns the index of `word`, or that of the final NULL if it is not there. */
static unsigned find_word(const char *word, const char *const *words) {
    unsigned index = 0;
    while (words[index] && strcmp(words[index], word) != 0)
        index++;
    return index;
}

struct choice_list {
    char text[320];
};

static struct choice_list join_choices(const char *const *words) {
    struct choice_list out = {""};
    for (size_t size = 0; *words && size < sizeof out.text; words++)
        size += (size_t)snprintf(out.text + size, sizeof out.text - size, "%s\"%s\"",
                                 !size      ? ""
                                 : words[1] ? ", "
                                            : " or ",
                                 *words);
    return out;
}

static void fail_unknown_key(const struct config_field *member, const char *const *keys) {
    const char *given = member->json->string, *best = nearest_key(given, keys);
    if (distance_to_key(given, best) <= strlen(best) / 2)
        field_fail_key(member, "unknown key; did you mean \"%s\"?", best);
    else
        field_fail_key(member, "unknown key; the nearest is \"%s\", and a key here is %s", best,
                       join_choices(keys).text);
}

void field_read_members(const struct config_field *field, const char *const *keys,
                        struct config_field *members) {
    for (size_t index = 0; keys[index]; index++)
        members[index] = (struct config_field){0};
    for (struct config_field member = field_first(field, cJSON_Object); field_is_given(&member);
         field_advance(&member)) {
        unsigned index = find_word(member.json->string, keys);
        if (!keys[index])
            fail_unknown_key(&member, keys);
        else if (members[index].json)
            field_fail_key(&member,
                           "the key \"%s\" is repeated: it is also at line %" PRIu64 ", column %" PRIu64
                           "; keep one of them",
                           keys[index], members[index].span->key_position.line,
                           members[index].span->key_position.column);
        else
            members[index] = member;
    }
}

const char *field_text(const struct config_field *field) {
    if (!field_is_given(field))
        return NULL;
    if (!cJSON_IsString(field->json))
        field_fail_type(field, "text in double quotes");
    else if (field->span->has_nul)
        field_fail(field, "this text cannot hold \\u0000");
    else if (!*field->json->valuestring)
        field_fail(field, "this text cannot be empty");
    return field_is_given(field) ? field->json->valuestring : NULL;
}

unsigned field_choice(const struct config_field *field, const char *const *choices, unsigned fallback) {
    if (!field_is_given(field))
        return fallback;
    bool is_text = cJSON_IsString(field->json) && !field->span->has_nul;
    unsigned index = find_word(is_text ? field->json->valuestring : "", choices);
    if (choices[index])
        return index;
    field_fail_type(field, join_choices(choices).text);
    return fallback;
}

void field_read_flag(const struct config_field *field, bool *flag) {
    if (!field_is_given(field))
        return;
    if (cJSON_IsBool(field->json))
        *flag = cJSON_IsTrue(field->json);
    else
        field_fail_type(field, "true or false");
}

void field_read_quantity(const struct config_field *field, const struct quantity *quantity, uint64_t *value) {
    if (!field_is_given(field))
        return;
    char number[EXCERPT_SIZE];
    const char *text = NULL;
    if (cJSON_IsString(field->json)) {
        text = field_text(field);
    } else if (cJSON_IsNumber(field->json) && *field->span->text != '-') {
        snprintf(number, sizeof number, "%.*s%s", (int)field->span->size, field->span->text,
                 quantity->parse == units_parse_duration ? "ms" : "");
        text = number;
    } else {
        field_fail_type(field, quantity->parse == units_parse_duration
                                   ? "a duration such as \"250ms\" or \"2s\""
                               : quantity->parse == units_parse_size ? "a size such as 4096 or \"8MiB\""
                                                                     : "a whole number such as 4");
    }
    struct fault cause;
    if (text && quantity_parse(quantity, text, value, &cause))
        field_fail(field, "%s", cause.text);
}

char *field_copy_text(const struct config_field *field) {
    const char *text = field_text(field);
    return text ? config_copy(field->loader, text) : NULL;
}

/* Drops "." and extra slashes, so that a reload does not take another spelling for a change. It keeps "..",
 * since a symbolic link may decide where that leads. */
static void tidy_path(char *path) {
    char *end = path;
    for (const char *at = path; *at; at++) {
        bool is_dot = *at == '.' && end[-1] == '/' && (at[1] == '/' || !at[1]);
        if (!is_dot && !(*at == '/' && end > path && end[-1] == '/'))
            *end++ = *at;
    }
    end -= end > path + 1 && end[-1] == '/';
    *end = '\0';
}

char *field_copy_path(const struct config_field *field) {
    const char *text = field_text(field);
    if (!text)
        return NULL;
    const char *file = field->loader->path;
    int folder_size = *text == '/' ? 0 : (int)(strrchr(file, '/') + 1 - file);
    char path[PATH_MAX];
    if (snprintf(path, sizeof path, "%.*s%s", folder_size, file, text) >= PATH_MAX) {
        field_fail(field, "a path must be under %d bytes", PATH_MAX);
        return NULL;
    }
    tidy_path(path);
    return config_copy(field->loader, path);
}

/* A pattern is valid if it would be a name with a letter in place of each star. */
static size_t make_sample(char sample[static NAME_LIMIT + 1], const char *pattern) {
    size_t size = strnlen(pattern, NAME_LIMIT + 1);
    for (size_t at = 0; at < size; at++)
        sample[at] = pattern[at] == '*' ? 'x' : pattern[at];
    return size;
}

static void check_pattern(const struct config_field *field, struct json_position position,
                          const char *pattern, bool may_have_node) {
    char sample[NAME_LIMIT + 1];
    size_t size = make_sample(sample, pattern);
    if ((may_have_node ? name_check_address : name_check)(sample, size, &(struct fault){0}))
        field_fail_at(
            field, position,
            "\"%.80s\" is not a name or a pattern, which is up to %d bytes, not all digits, and has no "
            "white space, control characters or @%s",
            pattern, NAME_LIMIT, may_have_node ? " but before a node's name" : "");
}

static char *copy_pattern(const struct config_field *field, bool may_have_node) {
    char *pattern = field_copy_text(field);
    if (pattern)
        check_pattern(field, field->span->position, pattern, may_have_node);
    return pattern;
}

static char *copy_method_pattern(const struct config_field *field) {
    char *pattern = field_copy_text(field), sample[NAME_LIMIT + 1];
    if (pattern && identifier_check((struct identifier){sample, make_sample(sample, pattern)}, "method",
                                    &(struct fault){0}))
        field_fail(field,
                   "\"%.80s\" is not a method or a pattern, which is up to %d ASCII letters, digits, "
                   "underscores, hyphens, dots and stars, and begins with no digit, hyphen or dot",
                   pattern, IDENTIFIER_LIMIT);
    return pattern;
}

static void read_call(const struct config_field *field, struct config_call *call) {
    check_pattern(field, field->span->key_position, field->json->string, true);
    call->name = config_copy(field->loader, field->json->string);
    field_read_list(field, copy_method_pattern, &call->methods);
    if (!call->methods.count)
        field_fail(field, "this list allows no method; name some, or write [\"*\"] for all");
}

void field_read_calls(const struct config_field *field, struct config_rule *rule) {
    if (field_is_given(field) && !cJSON_IsObject(field->json))
        field_fail_type(field, "the methods for each name, as in {\"lights\": [\"get*\"]}");
    struct config_field member = field_first(field, cJSON_Object);
    if (!field_is_given(&member))
        return;
    rule->calls =
        config_allocate(field->loader, (size_t)cJSON_GetArraySize(field->json) * sizeof *rule->calls);
    for (; field_is_given(&member); field_advance(&member))
        read_call(&member, &rule->calls[rule->call_count++]);
}

char *field_copy_name(const struct config_field *field) {
    char *name = field_copy_text(field);
    struct fault cause;
    if (name && name_check(name, strlen(name), &cause))
        field_fail(field, "%s", cause.text);
    return name;
}

const char *field_key_as_name(const struct config_field *field, const char *kind) {
    const char *name = field->json->string;
    struct fault cause;
    if (name_check(name, strlen(name), &cause))
        field_fail_key(field, "%s", cause.text);
    field_check_unique(field, kind, name);
    return name;
}

char *field_copy_pattern(const struct config_field *field) {
    return copy_pattern(field, false);
}

char *field_copy_address_pattern(const struct config_field *field) {
    return copy_pattern(field, true);
}

void field_read_list(const struct config_field *field, char *(*copy)(const struct config_field *),
                     struct text_list *list) {
    struct config_field item = field_first(field, cJSON_Array);
    if (!field_is_given(&item))
        return;
    size_t count = list->count + (size_t)cJSON_GetArraySize(field->json);
    char **items = config_allocate(field->loader, count * sizeof *items);
    if (!items)
        return;
    if (list->count)
        memcpy(items, list->items, list->count * sizeof *items);
    list->items = items;
    for (; field_is_given(&item); field_advance(&item))
        items[list->count++] = copy(&item);
}
