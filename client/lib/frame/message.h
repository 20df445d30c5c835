/* A received post, call or result. One allocation holds the raw frame and the fields parsed from it. */
#pragma once

#include "client/lib/isoport.h"
#include "client/lib/transport/connection.h"

struct iso_message {
    iso_message *next;                    /* the next message in the inbox */
    struct daemon_connection *connection; /* a reference, held while this is an unanswered call */
    uint64_t id;                          /* the frame id of a result, or the number of a call */
    union {
        iso_port port;    /* the port that a post or call arrived at */
        uint64_t ordinal; /* in a result with id 0, which post was refused */
    };
    uint64_t missed;
    iso_sender sender;
    const uint8_t *data;
    const char *text; /* the name that was addressed, or an error's text */
    uint32_t size, frame_size;
    iso_kind kind; /* 0 for a switch frame, or a frame of an unknown kind */
    int16_t status;
    bool undelivered, fatal, is_switch;
    _Alignas(iso_gap) uint8_t frame[]; /* for ISO_RECONNECTED, an iso_gap and its arrays */
};

/* Allocates a message, whose `frame` the caller fills in. Returns NULL if out of memory. */
iso_message *message_new(uint32_t frame_size);

/* Sets the message's fields from its `frame`. Returns false if the frame is malformed. */
bool message_parse(iso_message *message);

/* Creates an error result that did not come from the daemon. `text` must outlive the message. */
iso_message *message_new_failure(uint64_t id, int status, const char *text);

/* Marks a call as answered, so that iso_message_free does not fail it. */
void message_mark_answered(iso_message *message);

/* Returns the integer, port or capability under `key` in a result that is a map, or 0 if there is none. */
uint64_t result_get_number(const iso_message *result, const char *key);

/* Returns a result's value if that is an integer, a port or a capability, and otherwise 0. */
uint64_t result_as_number(const iso_message *result);

/* The bytes that the message adds to an inbox's size. */
static inline size_t message_cost(const iso_message *message) {
    return sizeof *message + message->frame_size;
}
