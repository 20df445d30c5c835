/* Keeps a client inside the daemon's window, and keeps the account of its posts.
 *
 * A sync follows every quarter of a window of posts and calls, and its answer settles all that went before.
 * Several are under way at once, so a stream that the daemon keeps up with never waits for one. */
#pragma once

#include "client/lib/message.h"
#include "client/lib/output.h"

enum { FLOW_SYNCS = 8 }; /* more than fit in a window */

struct flow {
    uint64_t window;
    uint64_t sent_bytes, synced_bytes, settled_bytes; /* of frames that may have to wait for room */
    struct flow_mark {
        uint64_t id, bytes, posts;
    } syncs[FLOW_SYNCS];
    uint64_t sync_count;
    bool sync_refused; /* so no answer may be coming to reopen the window */

    iso_post_counts posts;
    uint64_t earlier_posts; /* sent on earlier connections, which the daemon's ordinals do not count */
    iso_message *refusal;   /* the earliest that no flush has reported */
};

static inline bool flow_is_open(const struct flow *flow) {
    return flow->sent_bytes - flow->settled_bytes <= flow->window;
}

static inline bool flow_posts_are_settled(const struct flow *flow) {
    return flow->posts.accepted + flow->posts.refused + flow->posts.unconfirmed == flow->posts.sent;
}

void flow_queue_sync(struct flow *flow, struct output *output);

/* Queues a sync, unless one that is under way will settle every post. */
void flow_cover_posts(struct flow *flow, struct output *output);

/* Counts a frame that was just queued. */
static inline void flow_count(struct flow *flow, struct output *output, size_t frame_size) {
    flow->sent_bytes += frame_size;
    if (flow->sent_bytes - flow->synced_bytes > flow->window / 4)
        flow_queue_sync(flow, output);
}

/* Notes that the daemon has accepted or refused everything that was sent. */
void flow_settle_all(struct flow *flow);

/* For a new connection. Gives the number of posts whose fate is unknown, which the next flush reports. */
uint64_t flow_restart(struct flow *flow);

/* Each takes the result. */
void flow_take_sync(struct flow *flow, iso_message *result);
void flow_take_refusal(struct flow *flow, iso_message *result, uint64_t ordinal);
