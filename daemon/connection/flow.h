/* A connection's flow control. A blocked post or call does not block its connection, which records the send
 * here and goes on reading. Reading pauses only if a send blocks while more than FLOW_WINDOW bytes are
 * blocked already. A `sync` request is answered once every earlier send has been accepted or refused. */
#pragma once

#include "daemon/delivery/blocked_send.h"

enum { FLOW_WINDOW = 2 << 20 };

struct flow {
    struct list blocked_sends, syncs; /* oldest first */
    uint64_t sequence;                /* how many sends have ever blocked */
    size_t blocked_bytes;             /* the size of the frames of `blocked_sends` */
    bool is_past_window;              /* reading is paused until `blocked_bytes` is within the window again */
};

void flow_init(struct flow *flow);
void flow_deinit(struct flow *flow, struct actor *client);

void flow_add_blocked(struct flow *flow, struct blocked_send *blocked, size_t frame_size);
void flow_remove_blocked(struct flow *flow, struct blocked_send *blocked);

/* Makes a sync wait for the sends that are blocked now. The sync counts against the limit `requests`. */
int flow_defer_sync(struct flow *flow, struct actor *client, uint64_t id, struct fault *fault);

/* If the oldest deferred sync may be answered now, removes it, sets `*id` and returns true. */
bool flow_take_ready_sync(struct flow *flow, struct actor *client, uint64_t *id);
