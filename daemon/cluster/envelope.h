/* What daemons say to each other (docs/cluster.md). The parsers are pure, allocate nothing, and are safe on
 * any bytes; what they give points into their input. */
#pragma once

#include "daemon/actor/name.h"
#include "daemon/actor/value.h"
#include "proto/fault.h"

enum {
    ENVELOPE_VERSION = 1,
    PACKET_HEAD_LIMIT = 160,
    RECORD_PREFIX_SIZE = 4,
    RECORD_HEAD_LIMIT = 4096, /* what a record may hold beyond its value */
};

/* One run of one daemon. */
struct origin {
    char node[NODE_LIMIT + 1];
    uint64_t incarnation;
};

enum stance { STANCE_PRESENT, STANCE_ASIDE, STANCE_LEAVING };

/* Goes to every daemon, its own included. */
struct hello {
    struct origin from;
    uint64_t started; /* by the wall clock; the earlier of two with one name keeps it */
    uint64_t stance;
    uint64_t stamp; /* its sender's clock */
};

/* Goes to one daemon, with the next bytes of the stream to it, or with none. */
struct packet {
    struct origin from;
    uint64_t session, echo;  /* the sender's half of the session's id, and the receiver's */
    uint64_t offset, round;  /* of `bytes`; the `gaps` that the sender has gone back for */
    uint64_t received, gaps; /* of the stream the other way */
    uint64_t ping, pong;     /* 0, or a time to send back, and one that is being sent back */
    struct reader bytes;
};

enum record_kind {
    RECORD_POST = 1, /* serial; text or port; number: the port for a bounce, or 0; value */
    RECORD_CALL,     /* serial; text or port; number: milliseconds, or 0 for no timeout; value */
    RECORD_PUBLISH,  /* serial; text; number: how many were missed; value */
    RECORD_ACCEPTED, /* serial: this one, and all before it of which nothing else was said */
    RECORD_HELD,     /* serial: it waits for room */
    RECORD_SETTLED,  /* serial; error and text if it was refused */
    RECORD_LOOKUP,   /* serial; text; number: milliseconds to wait */
    RECORD_REPLY,    /* serial; value, or for a lookup port */
    RECORD_FAILURE,  /* serial; error; text; number: 1 if it was delivered; perhaps a value */
    RECORD_PORT,     /* port, which a coming record holds; text: its node */
    RECORD_WATCH,    /* port */
    RECORD_GONE,     /* port; text: the reason */
    RECORD_TOPIC,    /* text; number: 1 if it has subscribers, 0 if no longer */
};

/* The stream is a run of these. */
struct record {
    enum record_kind kind;
    int error;
    uint64_t serial, port, number;
    const char *text; /* UTF-8 */
    size_t text_size;
    struct value value; /* its data is NULL if there is none. As parsed, it is not yet validated */
};

bool hello_parse(struct hello *out, const void *data, size_t size);
bool packet_parse(struct packet *out, const void *data, size_t size);

/* Without the length before it. */
bool record_parse(struct record *out, const void *data, size_t size);

void hello_write(struct buffer *out, const struct hello *hello);
void packet_write_head(struct buffer *out, const struct packet *packet);
void record_write(struct buffer *out, const struct record *record);
