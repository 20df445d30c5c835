/* Logs a client that has stopped reading while its mailbox fills. Nothing else might show the problem, since
 * a topic skips a slow member without refusing any sender. Only the client's runner uses this. */
#pragma once

#include "daemon/actor/broker.h"

struct slow_reader {
    struct timer timer;
    struct actor *client;
    uint64_t progress; /* when the timer was armed */
    bool is_armed, is_logged;
    atomic_bool has_expired; /* the event loop sets this, and then wakes the client */
};

void slow_reader_init(struct slow_reader *reader, struct actor *client);
void slow_reader_deinit(struct slow_reader *reader);

/* Call this after each flush that leaves some output unwritten. `progress` is a number that grows whenever
 * the client reads or finishes something. A slow client finishes many messages between two reads. */
void slow_reader_check(struct slow_reader *reader, uint64_t progress);
