/* Parsing takes two passes. The first checks what the user gave and writes it in the sorted form. The second
 * builds the tables from that form, and so has nothing left to check. */
#include "daemon/actor/interface.h"

#include "daemon/actor/name.h"
#include "daemon/base/atomic.h"
#include "daemon/base/spelling.h"
#include "proto/writer.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>

const char *const value_type_names[TYPE_COUNT] = {"boolean", "integer", "number", "string",     "bytes",
                                                  "array",   "map",     "port",   "descriptor", "any"};

int identifier_compare(struct identifier one, struct identifier other) {
    for (size_t at = 0; at < MIN(one.size, other.size); at++) /* most differ too early to repay a memcmp */
        if (one.text[at] != other.text[at])
            return (uint8_t)one.text[at] - (uint8_t)other.text[at];
    return (one.size > other.size) - (one.size < other.size);
}

static struct identifier text_of(const struct token *token) {
    return (struct identifier){(const char *)token->bytes, token->size};
}

static struct token peek(struct reader reader) {
    struct token token;
    reader_next(&reader, &token);
    return token;
}

/* Returns TYPE_COUNT unless the token is the name of a type, with or without a question mark. */
static enum value_type read_type(struct token token, bool *is_optional) {
    *is_optional = token.type == TOKEN_STR && token.size && token.bytes[token.size - 1] == '?';
    token.size -= *is_optional;
    enum value_type type = 0;
    while (type < TYPE_COUNT && !token_equals(&token, value_type_names[type]))
        type++;
    return type;
}

/* The first pass */

struct checker {
    struct buffer *out;
    struct fault *fault;
    char place[IDENTIFIER_LIMIT + 32]; /* what an error is about: the interface, or one of its methods */
    size_t param_count;
};

#define refuse(checker, format, ...) \
    fault_set((checker)->fault, ISO_E_INVALID, "%s " format, (checker)->place, __VA_ARGS__)

/* Whether a key's value says nothing: it is absent, nil, false, or an empty string or container. */
static bool is_empty(struct reader value) {
    struct token token = peek(value);
    bool has_size = token.type == TOKEN_STR || token.type == TOKEN_ARRAY || token.type == TOKEN_MAP;
    return token.type == TOKEN_NIL || (token.type == TOKEN_BOOL && !token.boolean) ||
           (has_size && !token.size);
}

static int refuse_key(struct checker *checker, const struct token *key, const char *const *keys) {
    struct identifier given = text_of(key);
    const char *nearest = *keys;
    for (; *keys; keys++)
        if (edit_distance(given.text, given.size, *keys, strlen(*keys)) <
            edit_distance(given.text, given.size, nearest, strlen(nearest)))
            nearest = *keys;
    return refuse(checker, "has the unknown key \"%.*s\"; the nearest is \"%s\"", (int)MIN(given.size, 64),
                  given.text, nearest);
}

/* Finds the value of each of `keys` in a map. Returns how many are not empty, or an error. */
static int find_keys(struct checker *checker, struct reader reader, const char *const *keys,
                     struct reader *values) {
    struct token map, key;
    reader_next(&reader, &map);
    if (map.type != TOKEN_MAP && (map.type != TOKEN_ARRAY || map.size))
        return refuse(checker, "must be %s", "a map");
    int count = 0;
    for (uint32_t pair = 0; pair < map.size; pair++) {
        if (!reader_expect(&reader, &key, TOKEN_STR))
            return refuse(checker, "has a key that is not %s", "a string");
        size_t index = 0;
        while (keys[index] && !token_equals(&key, keys[index]))
            index++;
        if (!keys[index])
            return refuse_key(checker, &key, keys);
        if (values[index].at)
            return refuse(checker, "has the key \"%s\" twice", keys[index]);
        values[index] = reader;
        count += !is_empty(reader);
        reader_skip(&reader);
    }
    return count;
}

static int copy_description(struct checker *checker, struct reader value) {
    struct token text = peek(value);
    if (is_empty(value))
        return 0;
    if (text.type != TOKEN_STR)
        return refuse(checker, "has a description that is not %s", "a string");
    write_text(checker->out, "description");
    write_str(checker->out, text.bytes, text.size);
    return 0;
}

static int copy_type(struct checker *checker, struct reader value, const char *what, struct identifier name) {
    struct token type = peek(value);
    if (read_type(type, &(bool){false}) != TYPE_COUNT) {
        write_str(checker->out, type.bytes, type.size);
        return 0;
    }
    struct identifier given = type.type == TOKEN_STR ? text_of(&type) : identifier_of("");
    return refuse(
        checker,
        "has the unknown type \"%.*s\" for %s\"%.*s\"; use boolean, integer, number, string, bytes, "
        "array, map, port, descriptor or any, with a ? if it is optional",
        (int)MIN(given.size, 64), given.text, what, IDENTIFIER_TEXT(name));
}

/* One pair of the map `methods` or `params`. */
struct named_value {
    struct identifier name;
    struct reader value;
};

static int compare_names(const void *one, const void *other) {
    return identifier_compare(((const struct named_value *)one)->name,
                              ((const struct named_value *)other)->name);
}

typedef int item_copier(struct checker *checker, struct named_value item);

/* Copies a map from the names of methods or params to their values, in the order of the names. */
static int copy_sorted(struct checker *checker, struct reader reader, const char *noun, unsigned most,
                       item_copier *copy) {
    struct token map, key;
    if (!reader_expect(&reader, &map, TOKEN_MAP))
        return refuse(checker, "must have its %ss in a map, by name", noun);
    if (map.size > most)
        return refuse(checker, "has more than %u %ss", most, noun);
    scoped_buffer list = {0};
    for (uint32_t pair = 0; pair < map.size; pair++) {
        if (!reader_expect(&reader, &key, TOKEN_STR))
            return refuse(checker, "has a %s whose name is not a string", noun);
        if (identifier_check(text_of(&key), noun, checker->fault))
            return ISO_E_INVALID;
        buffer_append(&list, &(struct named_value){text_of(&key), reader}, sizeof(struct named_value));
        reader_skip(&reader);
    }
    struct named_value *items = (void *)list.data;
    if (list.failed || !items)
        return fault_no_memory(checker->fault);
    qsort(items, map.size, sizeof *items, compare_names);
    for (uint32_t index = 1; index < map.size; index++)
        if (identifiers_equal(items[index - 1].name, items[index].name))
            return refuse(checker, "has the %s \"%.*s\" twice", noun, IDENTIFIER_TEXT(items[index].name));
    write_map(checker->out, map.size);
    int error = 0;
    for (uint32_t index = 0; index < map.size && !error; index++) {
        write_str(checker->out, items[index].name.text, items[index].name.size);
        error = copy(checker, items[index]);
    }
    return error;
}

static int copy_param(struct checker *checker, struct named_value param) {
    checker->param_count++;
    return copy_type(checker, param.value, "the param ", param.name);
}

static int copy_errors(struct checker *checker, struct reader reader) {
    struct token array, name;
    if (!reader_expect(&reader, &array, TOKEN_ARRAY))
        return refuse(checker, "must have its errors in %s", "an array of names");
    write_array(checker->out, array.size);
    for (uint32_t index = 0; index < array.size; index++) {
        if (!reader_expect(&reader, &name, TOKEN_STR))
            return refuse(checker, "must have its errors in %s", "an array of names");
        if (identifier_check(text_of(&name), "failure", checker->fault))
            return ISO_E_INVALID;
        write_str(checker->out, name.bytes, name.size);
    }
    return 0;
}

/* Writes the key, and returns true, unless its value is empty. */
static bool begin_key(struct checker *checker, const char *key, struct reader value) {
    if (!is_empty(value))
        write_text(checker->out, key);
    return !is_empty(value);
}

static int copy_method(struct checker *checker, struct named_value method) {
    enum { DESCRIPTION, PARAMS, RETURNS, ERRORS, STREAMS, KEY_COUNT };
    static const char *const keys[] = {"description", "params", "returns", "errors", "streams", NULL};
    snprintf(checker->place, sizeof checker->place, "the method \"%.*s\"", IDENTIFIER_TEXT(method.name));
    struct reader values[KEY_COUNT] = {0};
    int count = find_keys(checker, method.value, keys, values);
    if (count < 0)
        return count;
    write_map(checker->out, (size_t)count);
    int error = copy_description(checker, values[DESCRIPTION]);
    if (!error && begin_key(checker, "params", values[PARAMS]))
        error = copy_sorted(checker, values[PARAMS], "param", METHOD_PARAM_LIMIT, copy_param);
    if (!error && begin_key(checker, "returns", values[RETURNS]))
        error = copy_type(checker, values[RETURNS], "", identifier_of("returns"));
    if (!error && begin_key(checker, "errors", values[ERRORS]))
        error = copy_errors(checker, values[ERRORS]);
    if (error || !begin_key(checker, "streams", values[STREAMS]))
        return error;
    write_bool(checker->out, true);
    return peek(values[STREAMS]).type == TOKEN_BOOL
               ? 0
               : refuse(checker, "must have true or false for \"%s\"", "streams");
}

/* Returns the number of methods, or an error. */
static int copy_interface(struct checker *checker, struct value value) {
    enum { DESCRIPTION, METHODS, KEY_COUNT };
    static const char *const keys[] = {"description", "methods", NULL};
    if (value.size > INTERFACE_SIZE_LIMIT)
        return refuse(checker, "is larger than %d bytes", INTERFACE_SIZE_LIMIT);
    struct reader values[KEY_COUNT] = {0};
    int count = find_keys(checker, reader_of(value.data, value.size), keys, values);
    if (count < 0)
        return count;
    if (is_empty(values[METHODS]))
        return refuse(checker, "needs at least one method, in \"%s\"", "methods");
    write_map(checker->out, (size_t)count);
    int error = copy_description(checker, values[DESCRIPTION]);
    write_text(checker->out, "methods");
    if (!error)
        error = copy_sorted(checker, values[METHODS], "method", INTERFACE_METHOD_LIMIT, copy_method);
    if (!error && checker->out->failed)
        error = fault_no_memory(checker->fault);
    return error ? error : (int)peek(values[METHODS]).size;
}

/* The second pass */

static struct token next(struct reader *reader) {
    struct token token;
    reader_next(reader, &token);
    return token;
}

static void index_params(struct reader *reader, struct interface_method *method) {
    method->param_count = next(reader).size;
    for (uint32_t index = 0; index < method->param_count; index++) {
        struct token name = next(reader);
        bool is_optional;
        method->params[index] =
            (struct interface_param){text_of(&name), read_type(next(reader), &is_optional)};
        method->required |= (uint64_t)!is_optional << index;
    }
}

static void index_methods(struct interface *interface) {
    struct reader reader = reader_of(interface->text.data, interface->text.size);
    for (uint32_t skipped = 2 * next(&reader).size - 1; skipped; skipped--) /* the methods come last */
        reader_skip(&reader);
    next(&reader);
    struct interface_param *params = (void *)(interface->methods + interface->method_count);
    for (size_t index = 0; index < interface->method_count; index++) {
        struct token name = next(&reader);
        struct interface_method *method = &interface->methods[index];
        *method = (struct interface_method){text_of(&name), .params = params};
        for (uint32_t pairs = next(&reader).size; pairs; pairs--) {
            struct token key = next(&reader);
            method->streams |= token_equals(&key, "streams");
            if (token_equals(&key, "params"))
                index_params(&reader, method);
            else
                reader_skip(&reader);
        }
        params += method->param_count;
    }
}

int interface_parse(const struct name_table *names, struct value value, struct interface **out,
                    struct fault *fault) {
    *out = NULL;
    scoped_buffer text = {0};
    struct checker checker = {&text, fault, "the interface", 0};
    int method_count = copy_interface(&checker, value);
    if (method_count < 0)
        return method_count;
    size_t size = sizeof(struct interface) + (size_t)method_count * sizeof(struct interface_method) +
                  checker.param_count * sizeof(struct interface_param);
    struct interface *interface = malloc(size);
    if (!interface)
        return fault_no_memory(fault);
    *interface = (struct interface){.references = 1,
                                    .fingerprint = name_hash(names, (const char *)text.data, text.size) | 1,
                                    .text = text,
                                    .cost = size + text.capacity,
                                    .method_count = (size_t)method_count};
    text = (struct buffer){0};
    index_methods(interface);
    *out = interface;
    return 0;
}

struct interface *interface_retain(struct interface *interface) {
    if (interface)
        relaxed_add(&interface->references, 1);
    return interface;
}

void interface_release(struct interface *interface) {
    if (!interface || !reference_drop(&interface->references))
        return;
    buffer_deinit(&interface->text);
    free(interface);
}
