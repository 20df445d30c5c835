/* A delivery or a result: one allocation, which holds the frame as it arrived and what was read from it. */
#pragma once

#include "client/lib/isoport.h"
#include "client/lib/link.h"

struct iso_message {
    iso_message *next; /* in the inbox */
    struct link *link; /* a counted reference, while this is a call that has not been answered */
    uint64_t id;       /* of a result, or of a call */
    union {
        iso_port port;    /* of a delivery */
        uint64_t ordinal; /* of the post that a result with id 0 refuses */
    };
    uint64_t missed;
    iso_sender sender;
    const uint8_t *data;
    const char *text; /* the name that was addressed, or an error's sentence */
    uint32_t size, frame_size;
    iso_kind kind; /* 0 for a frame of a kind that we do not know */
    int16_t status;
    bool undelivered, fatal, is_switch;
    _Alignas(iso_gap) uint8_t frame[]; /* or what ISO_RECONNECTED tells */
};

/* A message whose frame is still to be filled in, or NULL. */
iso_message *message_new(uint32_t frame_size);

/* Reads the envelope, and is false if it is malformed. */
bool message_parse(iso_message *message);

/* A result that the library makes up itself. `text` must outlive it. */
iso_message *message_new_failure(uint64_t id, int status, const char *text);

/* Notes that a call needs no answer any more. */
void message_settle(iso_message *message);

/* The integer, port or capability under `key` in a result that is a map; 0 if there is none. */
uint64_t result_number(const iso_message *result, const char *key);

/* The same for a result that is only that. */
uint64_t result_as_number(const iso_message *result);

static inline bool message_is_delivery(const iso_message *message) {
    return message->kind == ISO_POST || message->kind == ISO_CALL;
}

/* What it counts for in the inbox. */
static inline size_t message_cost(const iso_message *message) {
    return sizeof *message + message->frame_size;
}
