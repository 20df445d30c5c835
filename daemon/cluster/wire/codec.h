/* Encodes and parses what daemons send to each other: hellos, packets and records (docs/cluster.md). The
 * parsers allocate nothing and are safe on any bytes. Their results point into their input. */
#pragma once

#include "daemon/actor/identifier.h"
#include "daemon/actor/name.h"
#include "daemon/actor/value.h"

enum {
    WIRE_VERSION = 3,
    PACKET_HEAD_LIMIT = 160,
    RECORD_PREFIX_SIZE = 4,   /* the length that precedes each record in a byte stream */
    RECORD_HEAD_LIMIT = 4096, /* the bytes that a record may hold besides its value */
};

struct daemon_id {
    char node[NODE_LIMIT + 1];
    uint64_t incarnation; /* random, and new each time the daemon starts */
};

/* A daemon is on standby while an older daemon has the same node name. */
enum daemon_status { STATUS_ACTIVE, STATUS_STANDBY, STATUS_LEAVING };

/* The heartbeat that a daemon broadcasts. NATS delivers it to every daemon, including the sender. */
struct hello {
    struct daemon_id from;
    uint64_t start_time; /* by the wall clock; of two daemons with one name, the older keeps the name */
    uint64_t status;     /* an enum daemon_status */
    uint64_t timestamp;  /* by the sender's monotonic clock, so that the sender can time the round trip */
};

/* A packet goes to one daemon. It carries the next bytes of the stream to that daemon, if there are any. */
struct packet {
    struct daemon_id from;
    uint64_t session, echo;  /* the two halves of the session's id: the sender's, and the receiver's */
    uint64_t offset;         /* of `bytes` in the stream */
    uint64_t gaps_handled;   /* the receiver's count of gaps when the sender last rewound the stream */
    uint64_t received, gaps; /* the bytes received and the gaps seen in the opposite stream */
    uint64_t ping, pong;     /* each 0 or a time; the receiver returns a `ping` as its next `pong` */
    struct reader bytes;
};

/* Each comment lists the fields that the kind uses. A message is addressed to the name in `text`, or else to
 * `port`. The sender numbers its messages and lookups in `serial`, and each response repeats that number.
 * The `identifier` of a post or a call is its method, if it has one. */
enum record_kind {
    RECORD_POST = 1, /* serial; text or port; number: the port for a bounce, or 0; value */
    RECORD_CALL,     /* serial; text or port; number: the timeout in milliseconds, or 0 for none; value */
    RECORD_PUBLISH,  /* serial; text: a name; number: with `retain`, the publish's serial, or else 0; value */
    RECORD_ACCEPTED, /* serial: this message and all before it were accepted, unless reported otherwise;
                        number: 0, or a blocked message whose receiver has made progress */
    RECORD_BLOCKED,  /* serial: this message waits for room in a mailbox, and RECORD_OUTCOME will follow */
    RECORD_OUTCOME,  /* serial: this message was accepted after a wait, or refused with error and text */
    RECORD_LOOKUP,   /* serial; text: a name; number: the milliseconds to wait for it */
    RECORD_REPLY,    /* serial; value for a call, or port for a lookup, with number 1 for a queue */
    RECORD_FAILURE,  /* serial; error; text; number: 1 if the callee took the call; identifier: the
                        failure's name, if it has one; an optional value */
    RECORD_PORT,     /* port: an id that a later record contains; text: the node that the port is on;
                        number: 1 if it is a queue's */
    RECORD_WATCH,    /* port: asks for RECORD_CLOSED when this port closes */
    RECORD_CLOSED,   /* port; text: the reason; number: 1 if the port stays open for its next holder */
    RECORD_TOPIC,    /* text: a name or a pattern; number: the sender's interest in it */

    /* serial; text: a queue, and then a space and the key if there is one; port: the delay in milliseconds;
     * number: 1 to wait for the job's end; value. The answer is a RECORD_REPLY with a value, or a
     * RECORD_FAILURE. */
    RECORD_ENQUEUE,

    RECORD_MISSED, /* text: as in the receiver's RECORD_TOPIC; number: how many matching publishes were
                      dropped */

    /* Asks for a page of retained values. Queries have serials of their own, which the answers repeat. */
    RECORD_QUERY, /* serial; text: a name or a pattern, a space, and the name to go on after, if any;
                     number: about how many bytes the page may have */
    RECORD_VALUE, /* serial; text: a name; port: the serial of its publish, or 0 if the sender has restarted
                     since; number: the Unix time of that publish in milliseconds; value */
    RECORD_PAGE_END, /* serial; number: 1 if there may be more values; or else error and text */

    /* Streams and cancellation. `serial` is the call's, and each call ends with one reply or failure. */
    RECORD_CALL_FOR_PARTS, /* as RECORD_CALL, and the caller takes parts */
    RECORD_BEGIN,          /* serial: the call is a stream, so it loses the default timeout */
    RECORD_PART,           /* serial; value */
    RECORD_READ,           /* serial; number: the cost of the parts that the caller has read since the last */
    RECORD_CANCEL,         /* serial: the caller has cancelled the call, timed out or gone */
    RECORD_LAST_KIND = RECORD_CANCEL,
};

enum interest {
    INTEREST_NONE,
    INTEREST_SUBSCRIBED,
    INTEREST_CAPTURED, /* by a queue, and it has no subscriber */
};

/* A byte stream is a sequence of records. */
struct wire_record {
    enum record_kind kind;
    int error;
    uint64_t serial, port, number;
    const char *text; /* UTF-8 */
    size_t text_size;
    struct value value;           /* `data` is NULL if there is no value. record_parse does not validate it */
    struct identifier identifier; /* UTF-8; record_parse does not check that it is a valid name */
};

static inline bool record_is_call(enum record_kind kind) {
    return kind == RECORD_CALL || kind == RECORD_CALL_FOR_PARTS;
}

static inline bool record_takes_identifier(enum record_kind kind) {
    return kind == RECORD_POST || record_is_call(kind) || kind == RECORD_FAILURE;
}

/* The record's `number`, as a time to wait. */
static inline int64_t record_milliseconds(const struct wire_record *record) {
    return record->number < INT32_MAX ? (int64_t)record->number : INT32_MAX;
}

/* The hello of every version is an array that starts with the version and the node. This reads only those. */
bool hello_parse_version(uint64_t *version, char node[static NODE_LIMIT + 1], const void *data, size_t size);

bool hello_parse(struct hello *out, const void *data, size_t size);
bool packet_parse(struct packet *out, const void *data, size_t size);
bool record_parse(struct wire_record *out, const void *data, size_t size); /* without the length prefix */

void hello_write(struct buffer *out, const struct hello *hello);
void packet_write_head(struct buffer *out, const struct packet *packet);
void record_write(struct buffer *out, const struct wire_record *record); /* with the length prefix */
