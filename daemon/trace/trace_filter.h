/* What one tracer wants to see: ids of actors or ports, and patterns for the names of ports and actors.
 * A zeroed filter passes every event. */
#pragma once

#include "daemon/trace/trace_event.h"

enum { TRACE_FILTER_LIMIT = 64 };

struct trace_filter {
    size_t id_count, pattern_count;
    uint64_t ids[TRACE_FILTER_LIMIT];
    char *patterns[TRACE_FILTER_LIMIT];
    char *method; /* NULL, or a pattern that an event's method must match besides */
};

/* `list` is nil, or an array of ids and patterns. `method` is a pattern, or none. Deinitialise the filter
 * even if this fails. */
int trace_filter_read(struct trace_filter *filter, struct value list, struct identifier method,
                      struct fault *fault);
void trace_filter_deinit(struct trace_filter *filter);

bool trace_filter_has_name(const struct trace_filter *filter, const char *name);
bool trace_filter_has_actor(const struct trace_filter *filter, const struct actor_info *actor);
bool trace_filter_has_method(const struct trace_filter *filter, struct identifier method);

/* This looks only at the ids and the patterns. */
bool trace_filter_passes(const struct trace_filter *filter, const struct trace_event *event);
