/* An event of a trace or of the daemon's history, as a line of text or of JSON. */
#pragma once

#include "client/cli/field.h"
#include "client/cli/session.h"

/* Views into the event's map. What it lacks is a nil, or for a reader empty. */
struct occurrence {
    struct reader map;
    struct reader from, to; /* a parent is `from`; an owner or an isolate is `to` */
    struct token event, time_ns, name, port, serial, call, duration_ns, label, reason, code, cause, size,
        count;
    struct token message, excerpt;
};

struct occurrence occurrence_of(struct reader map);

/* These append text that is fit for a terminal. */

/* `isolate 7 (counter.lua)` or `client 3 (isoport, pid 812)`. */
void party_describe(struct buffer *out, struct reader party);

/* All but its time and its kind. */
void occurrence_describe(struct buffer *out, const struct occurrence *occurrence);

/* One line: the time by `time_format`, which is strftime's, then the rest. */
void occurrence_append_line(struct buffer *out, const struct occurrence *occurrence, const char *time_format);

int occurrence_append_json(struct session *session, const struct occurrence *occurrence);

/* For pieces of up to 255 bytes. */
void append_format(struct buffer *out, const char *format, ...) __attribute__((format(printf, 2, 3)));
