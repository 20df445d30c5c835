/* Decodes an event of a trace or of the daemon's event log, and formats it as text or as JSON. */
#pragma once

#include "client/cli/base/cli.h"

/* The fields of an event, which point into `map`. An absent token is nil, and an absent reader has a NULL
 * `at`. */
struct trace_event_view {
    struct reader map;
    struct reader from, to; /* the sender or parent; the receiver, owner or isolate */
    struct token kind, time_ns, name, port, serial, call, duration_ns, label, reason, code, cause, size,
        count, job, attempt, method, failure;
    struct token message, excerpt;
};

struct trace_event_view trace_event_parse(struct reader map);

/* The next three functions append text that is escaped for a terminal. */

/* Describes an actor, as in `isolate 7 (counter.lua)` or `client 3 (isoport, pid 812)`. */
void actor_describe(struct buffer *out, struct reader actor);

/* Describes the event, without its time and its kind. */
void trace_event_describe(struct buffer *out, const struct trace_event_view *event);

/* Appends the time in strftime's `time_format`, the kind and the description, with no line end. */
void trace_event_append_line(struct buffer *out, const struct trace_event_view *event,
                             const char *time_format);

/* Appends a JSON object to `cli->output`. The message, which is packed in a bin, is shown as its value. */
int trace_event_append_json(struct cli *cli, const struct trace_event_view *event);
