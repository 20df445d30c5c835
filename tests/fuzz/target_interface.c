/* The interface parser and the check of params, against a second opinion that works on msgpack-c's trees.
 * An input is an interface, and then pairs of a method's name and its params. */
#include "daemon/actor/interface_check.h"
#include "daemon/actor/name.h"
#include "proto/validate.h"
#include "tests/fuzz/fuzz.h"

#include <msgpack.h>

/* The second opinion, from docs/services.md and docs/protocol.md */

#define LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_"

typedef const msgpack_object *object;

static const msgpack_object nil = {.type = MSGPACK_OBJECT_NIL};

static bool is_text(object value, const char *text, size_t size) {
    return value->type == MSGPACK_OBJECT_STR &&
           same_bytes(value->via.str.ptr, value->via.str.size, text, size);
}

static bool is_empty_container(object value) {
    return (value->type == MSGPACK_OBJECT_MAP && !value->via.map.size) ||
           (value->type == MSGPACK_OBJECT_ARRAY && !value->via.array.size);
}

static bool is_blank(object value) {
    return value->type == MSGPACK_OBJECT_NIL || is_empty_container(value) || is_text(value, "", 0) ||
           (value->type == MSGPACK_OBJECT_BOOLEAN && !value->via.boolean);
}

static uint32_t pair_count(object map) {
    return map->type == MSGPACK_OBJECT_MAP ? map->via.map.size : 0;
}

/* The first value under that key, or else `&nil`. */
static object find(object map, const char *key, size_t size) {
    for (uint32_t index = 0; index < pair_count(map); index++)
        if (is_text(&map->via.map.ptr[index].key, key, size))
            return &map->via.map.ptr[index].val;
    return &nil;
}

static object member(object map, const char *key) {
    return find(map, key, strlen(key));
}

static object counterpart(object map, object key) {
    return key->type == MSGPACK_OBJECT_STR ? find(map, key->via.str.ptr, key->via.str.size) : &nil;
}

/* Whether it is a map whose keys are strings, of which none repeats. */
static bool is_record(object map) {
    for (uint32_t index = 0; index < pair_count(map); index++)
        if (counterpart(map, &map->via.map.ptr[index].key) != &map->via.map.ptr[index].val)
            return false;
    return map->type == MSGPACK_OBJECT_MAP || is_empty_container(map);
}

static bool is_name(object value) {
    char text[129] = "";
    if (value->type != MSGPACK_OBJECT_STR || value->via.str.size >= sizeof text)
        return false;
    memcpy(text, value->via.str.ptr, value->via.str.size);
    return strspn(text, LETTERS) && strspn(text, LETTERS "0123456789-.") == value->via.str.size;
}

static bool is_optional(object type) {
    return type->via.str.size && type->via.str.ptr[type->via.str.size - 1] == '?';
}

static bool names_type(object type, const char *name) {
    return type->type == MSGPACK_OBJECT_STR &&
           same_bytes(type->via.str.ptr, type->via.str.size - is_optional(type), name, strlen(name));
}

static bool is_type(object type) {
    static const char *const names[] = {"boolean", "integer", "number",     "string", "bytes", "array",
                                        "map",     "port",    "descriptor", "any",    NULL};
    const char *const *name = names;
    while (*name && !names_type(type, *name))
        name++;
    return *name;
}

static bool is_table_of(object map, uint32_t most, bool (*is_item)(object item)) {
    for (uint32_t index = 0; index < pair_count(map); index++)
        if (!is_name(&map->via.map.ptr[index].key) || !is_item(&map->via.map.ptr[index].val))
            return false;
    return is_record(map) && pair_count(map) <= most;
}

static bool is_list_of_names(object list) {
    for (uint32_t index = 0; list->type == MSGPACK_OBJECT_ARRAY && index < list->via.array.size; index++)
        if (!is_name(&list->via.array.ptr[index]))
            return false;
    return list->type == MSGPACK_OBJECT_ARRAY;
}

/* Whether a method or an interface has no keys but these, and a good description. */
static bool has_only(object map, const char *const *keys) {
    uint32_t known = 0;
    for (; *keys; keys++)
        known += member(map, *keys) != &nil;
    object description = member(map, "description");
    return is_record(map) && known == pair_count(map) &&
           (is_blank(description) || description->type == MSGPACK_OBJECT_STR);
}

static bool is_method(object method) {
    object params = member(method, "params"), returns = member(method, "returns"),
           errors = member(method, "errors"), streams = member(method, "streams");
    return has_only(method,
                    (const char *[]){"description", "params", "returns", "errors", "streams", NULL}) &&
           (is_blank(params) || is_table_of(params, 64, is_type)) &&
           (is_blank(returns) || is_type(returns)) && (is_blank(errors) || is_list_of_names(errors)) &&
           (is_blank(streams) || streams->type == MSGPACK_OBJECT_BOOLEAN);
}

static bool is_interface(object interface) {
    object methods = member(interface, "methods");
    return has_only(interface, (const char *[]){"description", "methods", NULL}) && pair_count(methods) &&
           is_table_of(methods, 1024, is_method);
}

static bool is_of_type(object value, object type) {
    switch (names_type(type, "any") ? MSGPACK_OBJECT_NIL : value->type) {
    case MSGPACK_OBJECT_NIL:
        return value->type != MSGPACK_OBJECT_NIL || is_optional(type);
    case MSGPACK_OBJECT_BOOLEAN:
        return names_type(type, "boolean");
    case MSGPACK_OBJECT_POSITIVE_INTEGER:
    case MSGPACK_OBJECT_NEGATIVE_INTEGER:
        return (names_type(type, "integer") || names_type(type, "number")) &&
               (value->type == MSGPACK_OBJECT_NEGATIVE_INTEGER || value->via.u64 <= INT64_MAX);
    case MSGPACK_OBJECT_STR:
        return names_type(type, "string");
    case MSGPACK_OBJECT_BIN:
        return names_type(type, "bytes");
    case MSGPACK_OBJECT_ARRAY:
        return names_type(type, "array") || (names_type(type, "map") && is_empty_container(value));
    case MSGPACK_OBJECT_MAP:
        return names_type(type, "map") || (names_type(type, "array") && is_empty_container(value));
    case MSGPACK_OBJECT_EXT:
        return value->via.ext.size == 8 && ((value->via.ext.type == 1 && names_type(type, "port")) ||
                                            (value->via.ext.type == 98 && names_type(type, "descriptor")));
    default:
        return names_type(type, "number");
    }
}

static bool takes(object method, object params) {
    object declared = member(method, "params");
    uint32_t known = 0;
    for (uint32_t index = 0; index < pair_count(declared); index++) {
        object value = counterpart(params, &declared->via.map.ptr[index].key);
        known += value != &nil;
        if (!is_of_type(value, &declared->via.map.ptr[index].val))
            return false;
    }
    return params->type == MSGPACK_OBJECT_NIL || (is_record(params) && known == pair_count(params));
}

/* Whether every key of `one` that is not blank says the same in `other`. */
static bool is_within(object one, object other) {
    for (uint32_t index = 0; index < pair_count(one); index++)
        if (!is_within(&one->via.map.ptr[index].val, counterpart(other, &one->via.map.ptr[index].key)))
            return false;
    return pair_count(one) ||
           (is_blank(one) ? is_blank(other) || pair_count(other) : msgpack_object_equal(*one, *other));
}

/* The comparison */

/* False unless the bytes are a valid message. The tree lives in `zone`, and points into the bytes. */
static bool unpack(struct value value, msgpack_zone *zone, msgpack_object *tree) {
    if (validate_message_with_descriptors(value.data, value.size, &(struct fault){0}))
        return false;
    require(msgpack_unpack(value.data, value.size, NULL, zone, tree) == MSGPACK_UNPACK_SUCCESS);
    return true;
}

static struct value next_value(struct reader *input) {
    struct reader step;
    next_step(input, &step);
    step = step_bytes(step);
    return value_of(step.at, reader_left(&step));
}

static void require_verdict(int error, const struct fault *fault, bool is_good) {
    require(!error == is_good && (!error || error == ISO_E_INVALID));
    if (error)
        require_explained(error, fault);
}

static void require_true_description(const struct name_table *names, const struct interface *interface,
                                     object given, msgpack_zone *zone) {
    struct interface *again;
    msgpack_object described;
    require(unpack(interface_value(interface), zone, &described) && is_interface(&described));
    require(is_within(given, &described) && is_within(&described, given));
    require(interface->method_count == pair_count(member(given, "methods")));
    require(interface_parse(names, interface_value(interface), &again, &(struct fault){0}) == 0);
    require(again->fingerprint == interface->fingerprint &&
            same_bytes(again->text.data, again->text.size, interface->text.data, interface->text.size));
    interface_release(again);
}

static void try_message(const struct interface *interface, object given, struct reader *input,
                        msgpack_zone *zone) {
    struct value name_value = next_value(input), params_value = next_value(input);
    msgpack_object name, params;
    if (!unpack(name_value, zone, &name) || name.type != MSGPACK_OBJECT_STR ||
        name.via.str.size > IDENTIFIER_LIMIT || !unpack(params_value, zone, &params))
        return;
    struct fault fault;
    const struct interface_method *method;
    object declared = counterpart(member(given, "methods"), &name);
    int error = interface_find_method(interface, (struct identifier){name.via.str.ptr, name.via.str.size},
                                      identifier_of("service"), &method, &fault);
    require_verdict(error, &fault, declared != &nil);
    if (error)
        return;
    require(method->streams == !is_blank(member(declared, "streams")));
    error = interface_check_params(method, params_value, &(bool){false}, &fault);
    require_verdict(error, &fault, takes(declared, &params));
    tell(error ? "refused" : "taken", name_value.data, name_value.size);
}

static void run(const uint8_t *data, size_t size) {
    static const struct name_table names = {.key = {1, 2}};
    scoped_buffer bytes = {0};
    append_with_descriptors(&bytes, reader_of(data, size));
    if (!bytes.size)
        return;
    struct reader input = reader_of(bytes.data, bytes.size);
    struct value value = next_value(&input);
    msgpack_zone *zone = msgpack_zone_new(MSGPACK_ZONE_CHUNK_SIZE);
    msgpack_object given;
    struct interface *interface = NULL;
    struct fault fault;
    if (unpack(value, zone, &given))
        require_verdict(interface_parse(&names, value, &interface, &fault), &fault, is_interface(&given));
    if (interface)
        require_true_description(&names, interface, &given, zone);
    while (interface && reader_left(&input))
        try_message(interface, &given, &input, zone);
    interface_release(interface);
    msgpack_zone_free(zone);
}

const struct target interface_target = {"interface", run, .rounds = 3000};
