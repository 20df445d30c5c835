/* Something that has happened, as a trace and the event_log tell it. The manual calls it an event, a word
 * that the code keeps for what an isolate runs. It is a view: it owns nothing that it points to. */
#pragma once

#include "daemon/actor/actor.h"

enum trace_event_kind {
    TRACE_EVENT_OPENED,
    TRACE_EVENT_CLOSED,
    TRACE_EVENT_STARTED,
    TRACE_EVENT_ENDED,
    TRACE_EVENT_POSTED,
    TRACE_EVENT_HANDLED,
    TRACE_EVENT_REPLIED,
    TRACE_EVENT_TIMED_OUT,
    TRACE_EVENT_REFUSED,
    TRACE_EVENT_DEAD_LETTER,
};

struct actor_info {
    const char *noun; /* NULL if there is no such party */
    const char *name; /* may be NULL */
    struct identity identity;
};

static inline struct actor_info actor_info_of(const struct actor *actor) {
    return (struct actor_info){actor->ops->noun, actor->name, actor->identity};
}

/* What is 0 or NULL does not apply. */
struct trace_event {
    enum trace_event_kind kind;
    struct actor_info from, to; /* a port's owner and an isolate are `to`; a parent is `from` */
    const char *name;           /* that was addressed, or that a port held */
    size_t name_size;
    uint64_t port;
    struct trace_mark mark;
    bool is_call;
    int code;
    const char *label, *reason, *cause;
    uint64_t duration;
    struct value value;
};

enum detail {
    DETAIL_PUBLIC,  /* no port id, capability or message */
    DETAIL_EXCERPT, /* the start of a long message */
    DETAIL_WHOLE,
};

/* A map that is written before its size is known. */
struct fields {
    struct buffer *out;
    size_t start;
    uint16_t count;
};

struct fields fields_begin(struct buffer *out);
void fields_add_number(struct fields *fields, const char *key, uint64_t number);
void fields_end(const struct fields *fields);

/* Adds who, and under which name. */
void trace_event_write_parties(struct fields *fields, const struct trace_event *occurrence);

/* Adds all of it. */
void trace_event_write(struct fields *fields, const struct trace_event *occurrence, enum detail detail);
