#include "daemon/service/config/field.h"

#include "proto/units.h"

#include <ctype.h>
#include <inttypes.h>
#include <limits.h>
#include <search.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>

enum { LONGEST_KEY = 32, EXCERPT = 80 };

struct claim {
    const char *kind, *path;
    struct json_position place;
    char name[];
};

void config_loader_deinit(struct config_loader *loader) {
    tdestroy(loader->claims, free);
}

void *config_allocate(struct config_loader *loader, size_t size) {
    struct buffer *blocks = &loader->config->blocks;
    if (loader->error)
        return NULL;
    void *block = buffer_reserve(blocks, sizeof block) ? calloc(1, size) : NULL;
    if (block)
        buffer_append(blocks, &block, sizeof block);
    else
        loader->error = fault_no_memory(loader->fault);
    return block;
}

char *config_copy(struct config_loader *loader, const char *text) {
    size_t size = strlen(text) + 1;
    char *copy = config_allocate(loader, size);
    return copy ? memcpy(copy, text, size) : NULL;
}

/* Such as access[2].send[0]. */
static void append_key_path(struct buffer *out, const struct node *node) {
    if (!node->parent)
        return;
    append_key_path(out, node->parent);
    char step[EXCERPT + 2];
    if (node->value->string)
        snprintf(step, sizeof step, "%s%.*s", out->size ? "." : "", EXCERPT, node->value->string);
    else
        snprintf(step, sizeof step, "[%zu]", node->index);
    buffer_append_text(out, step);
}

/* Fills `out` with the file, the place, the keys that lead to the node, and the cause. */
__attribute__((format(printf, 4, 0))) static void describe(struct fault *out, const struct node *node,
                                                           struct json_position place, const char *format,
                                                           va_list arguments) {
    char cause[sizeof out->text];
    vsnprintf(cause, sizeof cause, format, arguments);
    scoped_buffer keys = {0};
    append_key_path(&keys, node);
    fault_format(out, ISO_E_INVALID, "%s, line %" PRIu64 ", column %" PRIu64 ": %.*s%s%s", node->loader->path,
                 place.line, place.column, (int)keys.size, keys.size ? (const char *)keys.data : "",
                 keys.size ? ": " : "", cause);
}

__attribute__((format(printf, 3, 0))) static void fail_at(const struct node *node, struct json_position place,
                                                          const char *format, va_list arguments) {
    struct config_loader *loader = node->loader;
    if (loader->error)
        return;
    describe(loader->fault, node, place, format, arguments);
    loader->error = ISO_E_INVALID;
}

void node_warn(const struct node *node, const char *format, ...) {
    struct config_loader *loader = node->loader;
    struct fault warning;
    va_list arguments;
    va_start(arguments, format);
    describe(&warning, node, node->span->position, format, arguments);
    va_end(arguments);
    buffer_append(&loader->config->warnings, warning.text, strlen(warning.text) + 1);
    if (loader->config->warnings.failed && !loader->error)
        loader->error = fault_no_memory(loader->fault);
}

void node_fail(const struct node *node, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    fail_at(node, node->span->position, format, arguments);
    va_end(arguments);
}

void node_fail_key(const struct node *node, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    fail_at(node, node->span->key_position, format, arguments);
    va_end(arguments);
}

static void fail_type(const struct node *node, const char *expected) {
    const cJSON *value = node->value;
    if (cJSON_IsObject(value) || cJSON_IsArray(value))
        node_fail(node, "expected %s, found %s", expected, cJSON_IsObject(value) ? "an object" : "a list");
    else
        node_fail(node, "expected %s, found %.*s", expected, (int)MIN(node->span->size, EXCERPT),
                  node->span->text);
}

static void check_key(const struct node *node) {
    if (node->value && node->span->key_has_nul)
        node_fail_key(node, "a key cannot hold \\u0000");
}

struct node node_first(const struct node *node, int type) {
    if (node_is_given(node) && node->value->type != type)
        fail_type(node, type == cJSON_Object ? "an object in { }" : "a list in [ ]");
    if (!node_is_given(node))
        return (struct node){0};
    struct node first = {node->loader, node, node->value->child, node->span + 1, 0};
    check_key(&first);
    return first;
}

void node_advance(struct node *node) {
    node->value = node->value->next;
    node->span += node->span->count;
    node->index++;
    check_key(node);
}

static int compare_claims(const void *left, const void *right) {
    const struct claim *a = left, *b = right;
    int order = strcmp(a->kind, b->kind);
    return order ? order : strcmp(a->name, b->name);
}

void node_claim(const struct node *node, const char *kind, const char *name) {
    if (!node_is_given(node))
        return;
    struct config_loader *loader = node->loader;
    size_t size = strlen(name) + 1;
    struct claim *claim = malloc(sizeof *claim + size), **first = NULL;
    if (claim) {
        *claim = (struct claim){kind, loader->path, node->span->key_position};
        memcpy(claim->name, name, size);
        first = tsearch(claim, &loader->claims, compare_claims);
    }
    if (first && *first == claim)
        return;
    free(claim);
    if (!first)
        loader->error = fault_no_memory(loader->fault);
    else
        node_fail_key(node,
                      "the %s \"%.*s\" is repeated: it is also in %s, line %" PRIu64 ", column %" PRIu64
                      "; keep one of them",
                      kind, EXCERPT, name, (*first)->path, (*first)->place.line, (*first)->place.column);
}

/* How many letters must be added, dropped or changed, whatever their case. */
static size_t edit_distance(const char *given, const char *key) {
    size_t size = strnlen(key, LONGEST_KEY), row[LONGEST_KEY + 1];
    for (size_t column = 0; column <= size; column++)
        row[column] = column;
    for (size_t at = 0; given[at] && at < EXCERPT; at++) {
        size_t diagonal = row[0]++;
        for (size_t column = 1; column <= size; column++) {
            size_t changed = diagonal + (tolower((uint8_t)given[at]) != key[column - 1]);
            diagonal = row[column];
            row[column] = MIN(changed, MIN(diagonal, row[column - 1]) + 1);
        }
    }
    return row[size];
}

static const char *nearest(const char *given, const char *const *keys) {
    const char *best = *keys;
    for (; *keys; keys++)
        if (edit_distance(given, *keys) < edit_distance(given, best))
            best = *keys;
    return best;
}

/* The index of the final NULL if it is not there. */
static unsigned find_word(const char *word, const char *const *words) {
    unsigned index = 0;
    while (words[index] && strcmp(words[index], word) != 0)
        index++;
    return index;
}

struct joined {
    char text[320];
};

static struct joined join(const char *const *words) {
    struct joined out = {""};
    for (size_t size = 0; *words && size < sizeof out.text; words++)
        size += (size_t)snprintf(out.text + size, sizeof out.text - size, "%s\"%s\"",
                                 !size      ? ""
                                 : words[1] ? ", "
                                            : " or ",
                                 *words);
    return out;
}

static void fail_unknown_key(const struct node *member, const char *const *keys) {
    const char *given = member->value->string, *best = nearest(given, keys);
    if (edit_distance(given, best) <= strlen(best) / 2)
        node_fail_key(member, "unknown key; did you mean \"%s\"?", best);
    else
        node_fail_key(member, "unknown key; the nearest is \"%s\", and a key here is %s", best,
                      join(keys).text);
}

void node_read_members(const struct node *node, const char *const *keys, struct node *members) {
    for (size_t index = 0; keys[index]; index++)
        members[index] = (struct node){0};
    for (struct node member = node_first(node, cJSON_Object); node_is_given(&member); node_advance(&member)) {
        unsigned index = find_word(member.value->string, keys);
        if (!keys[index])
            fail_unknown_key(&member, keys);
        else if (members[index].value)
            node_fail_key(&member,
                          "the key \"%s\" is repeated: it is also at line %" PRIu64 ", column %" PRIu64
                          "; keep one of them",
                          keys[index], members[index].span->key_position.line,
                          members[index].span->key_position.column);
        else
            members[index] = member;
    }
}

const char *node_text(const struct node *node) {
    if (!node_is_given(node))
        return NULL;
    if (!cJSON_IsString(node->value))
        fail_type(node, "text in double quotes");
    else if (node->span->has_nul)
        node_fail(node, "this text cannot hold \\u0000");
    else if (!*node->value->valuestring)
        node_fail(node, "this text cannot be empty");
    return node_is_given(node) ? node->value->valuestring : NULL;
}

unsigned node_choice(const struct node *node, const char *const *choices, unsigned fallback) {
    if (!node_is_given(node))
        return fallback;
    bool is_text = cJSON_IsString(node->value) && !node->span->has_nul;
    unsigned index = find_word(is_text ? node->value->valuestring : "", choices);
    if (choices[index])
        return index;
    fail_type(node, join(choices).text);
    return fallback;
}

void node_read_flag(const struct node *node, bool *flag) {
    if (!node_is_given(node))
        return;
    if (cJSON_IsBool(node->value))
        *flag = cJSON_IsTrue(node->value);
    else
        fail_type(node, "true or false");
}

void node_read_quantity(const struct node *node, const struct quantity *quantity, uint64_t *value) {
    if (!node_is_given(node))
        return;
    char number[EXCERPT];
    const char *text = NULL;
    if (cJSON_IsString(node->value)) {
        text = node_text(node);
    } else if (cJSON_IsNumber(node->value) && *node->span->text != '-') {
        snprintf(number, sizeof number, "%.*s%s", (int)node->span->size, node->span->text,
                 quantity->parse == units_parse_duration ? "ms" : "");
        text = number;
    } else {
        fail_type(node, quantity->parse == units_parse_duration ? "a duration such as \"250ms\" or \"2s\""
                        : quantity->parse == units_parse_size   ? "a size such as 4096 or \"8MiB\""
                                                                : "a whole number such as 4");
    }
    struct fault cause;
    if (text && quantity_parse(quantity, text, value, &cause))
        node_fail(node, "%s", cause.text);
}

char *node_copy_text(const struct node *node) {
    const char *text = node_text(node);
    return text ? config_copy(node->loader, text) : NULL;
}

/* Drops "." and spare slashes, so that another spelling is no change. A link decides where ".." leads. */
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

char *node_copy_path(const struct node *node) {
    const char *text = node_text(node);
    if (!text)
        return NULL;
    const char *file = node->loader->path;
    int folder_size = *text == '/' ? 0 : (int)(strrchr(file, '/') + 1 - file);
    char path[PATH_MAX];
    if (snprintf(path, sizeof path, "%.*s%s", folder_size, file, text) >= PATH_MAX) {
        node_fail(node, "a path must be under %d bytes", PATH_MAX);
        return NULL;
    }
    tidy_path(path);
    return config_copy(node->loader, path);
}

void node_read_list(const struct node *node, char *(*copy)(const struct node *), struct text_list *list) {
    struct node item = node_first(node, cJSON_Array);
    if (!node_is_given(&item))
        return;
    size_t count = list->count + (size_t)cJSON_GetArraySize(node->value);
    char **items = config_allocate(node->loader, count * sizeof *items);
    if (!items)
        return;
    if (list->count)
        memcpy(items, list->items, list->count * sizeof *items);
    list->items = items;
    for (; node_is_given(&item); node_advance(&item))
        items[list->count++] = copy(&item);
}
