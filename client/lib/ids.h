/* The id of a frame that we send is a number with a tag, which says who wants its result. No id is used
 * twice, so a result that comes late is never taken for another. */
#pragma once

#include <stdint.h>

enum id_tag {
    ID_AWAITED, /* a serial number from 1: the function that sent it is waiting, or has given up */
    ID_SYNC,    /* a serial number: a sync that reopens the window */
    ID_POST,    /* the ordinal of a confirmed post */
    ID_TICKET,  /* see tickets.h */
};

static inline uint64_t id_of(enum id_tag tag, uint64_t number) {
    return number << 2 | tag;
}

static inline enum id_tag id_tag(uint64_t id) {
    return (enum id_tag)(id & 3);
}

static inline uint64_t id_number(uint64_t id) {
    return id >> 2;
}
