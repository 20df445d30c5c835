/* A *trace event* describes something that has happened, for a trace or the event log. It is unrelated to the
 * events that an isolate runs. The struct owns nothing that it points to, and is encoded as a msgpack map. */
#pragma once

#include "daemon/actor/actor.h"

enum { CAUSE_LIMIT = 1000 }; /* the most bytes of `cause` that are encoded */

enum trace_event_kind {
    TRACE_EVENT_OPENED,
    TRACE_EVENT_CLOSED,
    TRACE_EVENT_STARTED,
    TRACE_EVENT_ENDED,
    TRACE_EVENT_POSTED,
    TRACE_EVENT_HANDLED,
    TRACE_EVENT_EMITTED,
    TRACE_EVENT_REPLIED,
    TRACE_EVENT_FAILED,
    TRACE_EVENT_TIMED_OUT,
    TRACE_EVENT_REFUSED,
    TRACE_EVENT_DEAD_LETTER,
    TRACE_EVENT_STORED,
    TRACE_EVENT_DISPATCHED,
    TRACE_EVENT_COMPLETED,
    TRACE_EVENT_CANCELLED,
};

struct actor_info {
    const char *noun; /* its kind, such as "isolate"; NULL if the event has no such actor */
    const char *name; /* may be NULL */
    struct identity identity;
};

static inline struct actor_info actor_info_of(const struct actor *actor) {
    return (struct actor_info){actor->ops->noun, actor->name, actor->identity};
}

/* A field that is 0 or NULL does not apply. */
struct trace_event {
    enum trace_event_kind kind;
    struct actor_info from, to; /* a port's owner and an isolate are `to`; a parent is `from` */
    const char *name;           /* the name that was addressed, or that the port held */
    size_t name_size;
    struct identifier method; /* of a refusal, it may be any bytes */
    uint64_t port;
    struct trace_mark mark;
    bool is_call;
    bool is_private; /* it is about a captured job, which only administrators may see */
    uint64_t job_id;
    uint32_t attempt;
    int code;            /* an error */
    const char *failure; /* the name that a callee gave to its error */
    const char *label, *reason, *cause;
    const char *code_path; /* of the isolate whose error is the cause; DETAIL_PUBLIC hides its folder */
    uint64_t duration;
    struct value value;
};

enum trace_detail {
    DETAIL_PUBLIC,  /* for any user: no port id, and nothing of the message's content */
    DETAIL_EXCERPT, /* only the start of a long message */
    DETAIL_WHOLE,
};

/* Writes a msgpack map whose number of fields is not known at the start. */
struct map_builder {
    struct buffer *out;
    size_t start;
    uint16_t count;
};

struct map_builder map_builder_begin(struct buffer *out);
void map_builder_add_number(struct map_builder *map, const char *key, uint64_t number);
void map_builder_end(const struct map_builder *map);

/* Adds the event's `from`, `to` and `name` to the map. */
void trace_event_write_ends(struct map_builder *map, const struct trace_event *event);

/* Adds the whole event to the map. */
void trace_event_write(struct map_builder *map, const struct trace_event *event, enum trace_detail detail);
