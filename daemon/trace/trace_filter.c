#include "daemon/trace/trace_filter.h"

#include "daemon/actor/name.h"
#include "proto/glob_match.h"

#include <stdlib.h>

int trace_filter_read(struct trace_filter *filter, struct value list, struct identifier method,
                      struct fault *fault) {
    if (method.text &&
        (!method.size || method.size > IDENTIFIER_LIMIT || memchr(method.text, 0, method.size)))
        return fault_set(fault, ISO_E_INVALID, "a trace's method is a pattern of 1 to %d bytes of text",
                         IDENTIFIER_LIMIT);
    if (method.text && !(filter->method = strndup(method.text, method.size)))
        return fault_no_memory(fault);
    struct reader reader = reader_of(list.data, list.size);
    struct token array, item;
    if (reader_take_nil(&reader))
        return 0;
    if (!reader_expect(&reader, &array, TOKEN_ARRAY) || array.size > TRACE_FILTER_LIMIT)
        return fault_set(fault, ISO_E_INVALID, "a trace's filter is an array of up to %d ids and patterns",
                         TRACE_FILTER_LIMIT);
    while (reader_next(&reader, &item)) {
        if (item.type == TOKEN_UINT || item.type == TOKEN_PORT)
            filter->ids[filter->id_count++] = item.uint;
        else if (item.type != TOKEN_STR || !item.size || item.size > NAME_LIMIT ||
                 memchr(item.bytes, 0, item.size))
            return fault_set(fault, ISO_E_INVALID,
                             "a trace follows ids, and patterns of 1 to %d bytes of text", NAME_LIMIT);
        else if (!(filter->patterns[filter->pattern_count++] = strndup((const char *)item.bytes, item.size)))
            return fault_no_memory(fault);
    }
    return 0;
}

void trace_filter_deinit(struct trace_filter *filter) {
    for (size_t index = 0; index < filter->pattern_count; index++)
        free(filter->patterns[index]);
    free(filter->method);
}

bool trace_filter_has_method(const struct trace_filter *filter, struct identifier method) {
    return !filter->method ||
           (method.size && glob_match(filter->method, method.text, method.size, GLOB_STAR_MATCHES_ALL));
}

bool trace_filter_has_name(const struct trace_filter *filter, const char *name) {
    for (size_t index = 0; name && index < filter->pattern_count; index++)
        if (glob_match(filter->patterns[index], name, strlen(name), GLOB_STAR_MATCHES_ALL))
            return true;
    return false;
}

static bool has_id(const struct trace_filter *filter, uint64_t id) {
    for (size_t index = 0; id && index < filter->id_count; index++)
        if (filter->ids[index] == id)
            return true;
    return false;
}

bool trace_filter_has_actor(const struct trace_filter *filter, const struct actor_info *actor) {
    return has_id(filter, actor->identity.id) || trace_filter_has_name(filter, actor->name);
}

bool trace_filter_passes(const struct trace_filter *filter, const struct trace_event *event) {
    if (!filter->id_count && !filter->pattern_count)
        return true;
    if (trace_filter_has_actor(filter, &event->from) || trace_filter_has_actor(filter, &event->to) ||
        has_id(filter, event->port))
        return true;
    if (!event->name_size)
        return false;
    char name[NAME_LIMIT + 1];
    *(char *)mempcpy(name, event->name, event->name_size) = '\0';
    return trace_filter_has_name(filter, name);
}
