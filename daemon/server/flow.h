/* A connection's flow control: the posts and calls that it has set aside to wait for room, and the syncs that
 * wait for those. */
#pragma once

#include "daemon/delivery/blocked_send.h"

enum { FLOW_WINDOW = 2 << 20 };

struct flow {
    struct list set_aside, syncs; /* oldest first */
    uint64_t sequence;            /* counts what was ever set aside */
    size_t waiting_bytes;
    bool is_overrun; /* reading has stopped until what waits fits the window again */
};

void flow_init(struct flow *flow);
void flow_deinit(struct flow *flow, struct actor *client);

void flow_set_aside(struct flow *flow, struct blocked_send *blocked, size_t frame_size);
void flow_settle(struct flow *flow, struct blocked_send *blocked);

static inline bool flow_is_settled(const struct flow *flow) {
    return list_is_empty(&flow->set_aside);
}

/* Holds a sync until all that waits now is settled. It counts among the client's requests. */
int flow_hold_sync(struct flow *flow, struct actor *client, uint64_t id, struct fault *fault);

/* Takes the oldest sync if it may be answered now. */
bool flow_release_sync(struct flow *flow, struct actor *client, uint64_t *id);
