/* A received post, call, part or result. One allocation holds the raw frame and the fields parsed from it. */
#pragma once

#include "client/lib/isoport.h"
#include "client/lib/transport/connection.h"
#include "proto/reader.h"

struct iso_message {
    iso_message *next, *previous;         /* in the inbox */
    struct daemon_connection *connection; /* a reference, held while this is an unfinished post or call */
    uint64_t id;                          /* the frame id of a part or result, or a delivery's number */
    union {
        iso_port port;       /* the port that a post or call arrived at */
        uint64_t ordinal;    /* in a result with id 0, which post was refused */
        uint64_t bytes_read; /* in a Read frame */
    };
    union {
        struct open_call *open_call; /* of a call, while it has `connection` */
        iso_message *next_of_stream; /* of a stream's part or result, while it is in the inbox */
        iso_message *subject;        /* of a notice that the program has: the call that it is about */
    };
    struct batch *descriptors; /* or NULL */
    void *context;             /* the program's */
    uint64_t missed;
    uint64_t published_ms; /* of a retained value */
    uint64_t job, attempt; /* 0 unless this is a call that delivers a job */
    uint64_t previous_id;  /* of a delivery that the program has: the delivery that it received before */
    iso_sender sender;
    const uint8_t *data;
    const char *text;   /* the name that was addressed, or an error's text */
    const char *queue;  /* of a job that was captured; any other job's queue is its name */
    const char *method; /* the method of a post or call, or a failure's name */
    uint32_t size, frame_size;
    iso_kind kind; /* 0 for a frame that is only for the library */
    int16_t status;
    uint8_t frame_kind; /* set only if `kind` is 0; 0 if it is unknown */
    bool undelivered, fatal, is_retained;
    bool is_stream;         /* of a call: its caller takes parts. Of a result: the call was a stream */
    bool has_failed_answer; /* the program tried to answer this call, and could not */
    bool is_timed;          /* of a job: its queue has a timeout */
    bool is_urgent;         /* of a delivery: a pool may be waiting for its report */
    _Alignas(iso_gap) uint8_t frame[]; /* for ISO_RECONNECTED, an iso_gap and its arrays */
};

/* Allocates a message, whose `frame` the caller fills in. Returns NULL if out of memory. */
iso_message *message_new(uint32_t frame_size);

/* Sets the message's fields from its `frame`. Returns false if the frame is malformed. */
bool message_parse(iso_message *message);

/* Creates an error result that did not come from the daemon. `text` must outlive the message. */
iso_message *message_new_failure(uint64_t id, int status, const char *text);

/* Drops a delivery's reference to its connection, after which nothing is reported about the delivery. */
void message_detach(iso_message *message);

/* Returns `status`, and records the failure so that freeing a job does not complete it. The cast is safe,
 * since no accessor reads the field. */
static inline int message_refuse_answer(const iso_message *call, int status) {
    ((iso_message *)call)->has_failed_answer = true;
    return status;
}

/* These return the integer, port or capability under `key` in a msgpack map, or 0 if there is none. */
uint64_t map_get_number(const void *msgpack, size_t size, const char *key);
uint64_t result_get_number(const iso_message *result, const char *key);
bool result_get_flag(const iso_message *result, const char *key);

/* Returns the value under `key` in a result that is a map, or an empty reader. */
struct reader result_find(const iso_message *result, const char *key);

/* Points `value` at one row of a page of retained values, which must outlive it. This changes the row's
 * bytes. Returns false if the row is malformed. */
bool message_view_retained(iso_message *value, struct reader row);

/* Turns a result into an error whose text is `text`, a str in its own frame. */
void result_make_failure(iso_message *result, int status, const struct token *text);

/* Returns a result's value if that is an integer, a port or a capability, and otherwise 0. */
uint64_t result_as_number(const iso_message *result);

static inline bool message_is_notice(const iso_message *message) {
    return message->kind == ISO_ROOM || message->kind == ISO_CANCELLED;
}

/* The bytes that the message adds to an inbox's size. */
static inline size_t message_cost(const iso_message *message) {
    return sizeof *message + message->frame_size + (message->descriptors ? message->descriptors->cost : 0);
}
