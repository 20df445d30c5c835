/* Names in the log a client that has stopped reading while mail piles up for it. Nothing else may: a topic
 * passes over a slow member without refusing anyone. For the client's runner. */
#pragma once

#include "daemon/server/output.h"

struct stall {
    struct timer timer;
    struct actor *client;
    uint64_t written; /* by the output, when the timer was set */
    bool is_set, is_logged;
    atomic_bool has_rung; /* raised by the loop, before a poke */
};

void stall_init(struct stall *stall, struct actor *client);
void stall_deinit(struct stall *stall);

/* After a flush that left something unwritten. */
void stall_observe(struct stall *stall, const struct output *output);
