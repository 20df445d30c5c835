#include "daemon/actor/interface_check.h"

#include "daemon/base/spelling.h"
#include "daemon/sched/turn.h"
#include "proto/reader_inline.h"

#include <stdio.h>
#include <sys/param.h>

/* Suggestions */

/* The end of an error: the nearest of some names if one is near, and otherwise a list of the first ones. */
struct suggestion {
    struct identifier given, nearest;
    size_t distance, size;
    char text[320];
};

/* A message of a few bytes can be compared with a thousand long names, so this counts as the turn's work. */
static void consider(struct suggestion *suggestion, struct identifier known) {
    enum { LETTER_PAIRS_PER_WORK_UNIT = 32 };
    turn_add_work(1 +
                  MIN(suggestion->given.size, IDENTIFIER_LIMIT) * known.size / LETTER_PAIRS_PER_WORK_UNIT);
    size_t distance = edit_distance(suggestion->given.text, suggestion->given.size, known.text, known.size);
    if (distance <= MAX(known.size / 3, 2) && distance < MIN(known.size, suggestion->given.size) &&
        (!suggestion->nearest.size || distance < suggestion->distance)) {
        suggestion->nearest = known;
        suggestion->distance = distance;
    }
    enum { LIST_SIZE = sizeof suggestion->text - IDENTIFIER_LIMIT - 16 };
    char *end = suggestion->text + suggestion->size;
    size_t room = sizeof suggestion->text - suggestion->size;
    if (suggestion->size > LIST_SIZE)
        snprintf(end, room, " and more");
    else
        suggestion->size += (size_t)snprintf(end, room, "%s%.*s", suggestion->size ? ", " : "it has ",
                                             IDENTIFIER_TEXT(known));
}

static const char *word_suggestion(struct suggestion *suggestion) {
    if (suggestion->nearest.size)
        snprintf(suggestion->text, sizeof suggestion->text, "did you mean \"%.*s\"?",
                 IDENTIFIER_TEXT(suggestion->nearest));
    return suggestion->size ? suggestion->text : "it has none";
}

/* Methods */

static __attribute__((cold, noinline)) void explain_method(const struct interface *interface,
                                                           struct identifier name, struct identifier service,
                                                           struct fault *fault) {
    struct suggestion suggestion = {.given = name};
    for (size_t index = 0; index < interface->method_count; index++)
        consider(&suggestion, interface->methods[index].name);
    if (name.size)
        fault_format(fault, ISO_E_INVALID, "\"%.*s\" has no method \"%.*s\"; %s", IDENTIFIER_TEXT(service),
                     IDENTIFIER_TEXT(name), word_suggestion(&suggestion));
    else
        fault_format(fault, ISO_E_INVALID, "a message for \"%.*s\" must name a method; %s",
                     IDENTIFIER_TEXT(service), word_suggestion(&suggestion));
}

int interface_find_method(const struct interface *interface, struct identifier name,
                          struct identifier service, const struct interface_method **out,
                          struct fault *fault) {
    for (size_t low = 0, high = name.size ? interface->method_count : 0; low < high;) {
        size_t middle = (low + high) / 2;
        int order = identifier_compare(name, interface->methods[middle].name);
        if (order == 0) {
            *out = &interface->methods[middle];
            return 0;
        }
        if (order < 0)
            high = middle;
        else
            low = middle + 1;
    }
    explain_method(interface, name, service, fault);
    return ISO_E_INVALID;
}

/* Params */

/* Returns TYPE_ANY for a value that has no other type. */
static enum value_type type_of(const struct token *token) {
    switch (token->type) {
    case TOKEN_BOOL:
        return TYPE_BOOLEAN;
    case TOKEN_UINT: /* Lua and C could not take a larger one as they do the others */
        return token->uint <= INT64_MAX ? TYPE_INTEGER : TYPE_ANY;
    case TOKEN_NEGATIVE:
        return TYPE_INTEGER;
    case TOKEN_FLOAT:
        return TYPE_NUMBER;
    case TOKEN_STR:
        return TYPE_STRING;
    case TOKEN_BIN:
        return TYPE_BYTES;
    case TOKEN_ARRAY:
        return TYPE_ARRAY;
    case TOKEN_MAP:
        return TYPE_MAP;
    case TOKEN_PORT:
        return TYPE_PORT;
    case TOKEN_EXT:
        return blob_of_token(token)                ? TYPE_BYTES
               : token->ext_type == EXT_DESCRIPTOR ? TYPE_DESCRIPTOR
                                                   : TYPE_ANY;
    default:
        return TYPE_ANY;
    }
}

/* Lua has one empty table for both kinds of container. */
static bool is_empty_container(const struct token *token) {
    return (token->type == TOKEN_ARRAY || token->type == TOKEN_MAP) && !token->size;
}

static bool has_type(const struct token *token, enum value_type wanted) {
    enum value_type type = type_of(token);
    return type == wanted || wanted == TYPE_ANY || (wanted == TYPE_NUMBER && type == TYPE_INTEGER) ||
           ((wanted == TYPE_ARRAY || wanted == TYPE_MAP) && is_empty_container(token));
}

static const char *const type_phrases[TYPE_COUNT] = {"a boolean",    "an integer",  "a number", "a string",
                                                     "bytes",        "an array",    "a map",    "a port",
                                                     "a descriptor", "an ext value"};

static const char *describe_value(struct token token) {
    if (token.type == TOKEN_UINT && token.uint > INT64_MAX)
        return "an unsigned integer from 2^63 up";
    return token.type == TOKEN_FLOAT        ? "a float"
           : token.type == TOKEN_CAPABILITY ? "a capability"
                                            : type_phrases[type_of(&token)];
}

static __attribute__((cold, noinline)) int refuse_param(const struct interface_method *method,
                                                        struct identifier name, struct fault *fault) {
    struct suggestion suggestion = {.given = name};
    for (uint32_t index = 0; index < method->param_count; index++)
        consider(&suggestion, method->params[index].name);
    return fault_set(fault, ISO_E_INVALID, "the method \"%.*s\" has no param \"%.*s\"; %s",
                     IDENTIFIER_TEXT(method->name), (int)MIN(name.size, 64), name.text,
                     word_suggestion(&suggestion));
}

/* The params that a message has named so far, and those of them that are not nil, each as a set of bits. */
struct seen_params {
    uint64_t named, given;
    bool has_empty_container;
};

static int check_param(const struct interface_method *method, struct reader *reader, struct seen_params *seen,
                       struct fault *fault) {
    struct token key, value;
    if (!reader_expect(reader, &key, TOKEN_STR))
        return fault_set(fault, ISO_E_INVALID, "the params of the method \"%.*s\" need strings as their keys",
                         IDENTIFIER_TEXT(method->name));
    struct identifier name = {(const char *)key.bytes, key.size};
    uint32_t index = 0;
    while (index < method->param_count && !identifiers_equal(name, method->params[index].name))
        index++;
    if (index == method->param_count)
        return refuse_param(method, name, fault);
    uint64_t bit = UINT64_C(1) << index;
    if (seen->named & bit)
        return fault_set(fault, ISO_E_INVALID, "the param \"%.*s\" of the method \"%.*s\" is given twice",
                         IDENTIFIER_TEXT(name), IDENTIFIER_TEXT(method->name));
    seen->named |= bit;
    reader_next_inline(reader, &value);
    if (value.type == TOKEN_NIL)
        return 0;
    seen->given |= bit;
    enum value_type wanted = method->params[index].type;
    if (!has_type(&value, wanted))
        return fault_set(fault, ISO_E_INVALID, "the param \"%.*s\" of the method \"%.*s\" must be %s, not %s",
                         IDENTIFIER_TEXT(name), IDENTIFIER_TEXT(method->name), type_phrases[wanted],
                         describe_value(value));
    if (value.type != TOKEN_ARRAY && value.type != TOKEN_MAP)
        return 0;
    seen->has_empty_container |= !value.size;
    struct reader contents = *reader; /* a copy, so that the caller's reader can stay in registers */
    for (uint64_t left = token_children(&value); left; left--)
        reader_skip(&contents);
    *reader = contents;
    return 0;
}

int interface_check_params(const struct interface_method *method, struct value params, bool *are_normal,
                           struct fault *fault) {
    struct reader reader = reader_of(params.data, params.size);
    struct token map;
    reader_next(&reader, &map);
    if (map.type != TOKEN_MAP && map.type != TOKEN_NIL && !is_empty_container(&map))
        return fault_set(fault, ISO_E_INVALID, "the method \"%.*s\" takes a map of params by name, not %s",
                         IDENTIFIER_TEXT(method->name), describe_value(map));
    struct seen_params seen = {0};
    for (uint32_t pair = 0; pair < map.size; pair++)
        if (check_param(method, &reader, &seen, fault))
            return ISO_E_INVALID;
    *are_normal = map.size && seen.given == seen.named && !seen.has_empty_container;
    uint64_t missing = method->required & ~seen.given;
    if (!missing)
        return 0;
    const struct interface_param *param = &method->params[__builtin_ctzll(missing)];
    return fault_set(fault, ISO_E_INVALID, "the method \"%.*s\" needs the param \"%.*s\" (%s)",
                     IDENTIFIER_TEXT(method->name), IDENTIFIER_TEXT(param->name),
                     value_type_names[param->type]);
}
