/* The id of an outgoing frame is a number and a two-bit tag, which says where its result is to go. No id is
 * used twice, so a late result is never mistaken for another. */
#pragma once

#include <stdint.h>

enum id_tag {
    ID_AWAITED, /* a serial number from 1; an API call is blocked on the result, or has timed out */
    ID_SYNC,    /* a serial number; a `sync` request for flow control */
    ID_POST,    /* the ordinal of a post with ISO_CONFIRM */
    ID_TICKET,  /* an asynchronous call or request: see tickets.h */
};

static inline uint64_t frame_id(enum id_tag tag, uint64_t number) {
    return number << 2 | tag;
}

static inline enum id_tag id_tag(uint64_t id) {
    return (enum id_tag)(id & 3);
}

static inline uint64_t id_number(uint64_t id) {
    return id >> 2;
}
