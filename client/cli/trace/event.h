/* An event of a trace or of the daemon's history, as a line of text or of JSON. */
#pragma once

#include "client/cli/base/cli.h"

/* Views into the event's map. What it lacks is a nil, or for a reader empty. */
struct trace_event_view {
    struct reader map;
    struct reader from, to; /* a parent is `from`; an owner or an isolate is `to` */
    struct token kind, time_ns, name, port, serial, call, duration_ns, label, reason, code, cause, size,
        count;
    struct token message, excerpt;
};

struct trace_event_view trace_event_parse(struct reader map);

/* These append text that is fit for a terminal. */

/* `isolate 7 (counter.lua)` or `client 3 (isoport, pid 812)`. */
void actor_describe(struct buffer *out, struct reader actor);

/* All but its time and its kind. */
void trace_event_describe(struct buffer *out, const struct trace_event_view *event);

/* One line: the time by `time_format`, which is strftime's, then the rest. */
void trace_event_append_line(struct buffer *out, const struct trace_event_view *event,
                             const char *time_format);

int trace_event_append_json(struct cli *cli, const struct trace_event_view *event);
