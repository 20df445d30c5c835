/* Something that has happened, as a trace and the history tell it. The manual calls it an event, a word that
 * the code keeps for what an isolate runs. It is a view: it owns nothing that it points to. */
#pragma once

#include "daemon/actor/actor.h"

enum occurrence_kind {
    OCCURRED_OPENED,
    OCCURRED_CLOSED,
    OCCURRED_STARTED,
    OCCURRED_ENDED,
    OCCURRED_POSTED,
    OCCURRED_HANDLED,
    OCCURRED_REPLIED,
    OCCURRED_TIMED_OUT,
    OCCURRED_REFUSED,
    OCCURRED_DEAD_LETTER,
};

struct party {
    const char *noun; /* NULL if there is no such party */
    const char *name; /* may be NULL */
    struct identity identity;
};

static inline struct party party_of(const struct handler *handler) {
    return (struct party){handler->type->noun, handler->name, handler->identity};
}

/* What is 0 or NULL does not apply. */
struct occurrence {
    enum occurrence_kind kind;
    struct party from, to; /* a port's owner and an isolate are `to`; a parent is `from` */
    const char *name;      /* that was addressed, or that a port held */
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
void occurrence_write_parties(struct fields *fields, const struct occurrence *occurrence);

/* Adds all of it. */
void occurrence_write(struct fields *fields, const struct occurrence *occurrence, enum detail detail);
