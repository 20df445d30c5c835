/* Flow control: keeps the bytes of unacknowledged posts and calls within the daemon's window, and counts the
 * posts that were accepted and refused.
 *
 * A `sync` request follows each quarter of a window, and its result acknowledges every earlier frame. Several
 * syncs are in flight at once, so a stream never stalls while the daemon keeps up. */
#pragma once

#include "client/lib/frame/message.h"
#include "client/lib/frame/output.h"

enum { FLOW_MAX_SYNCS = 8 }; /* more than fit in a window */

struct flow_window {
    uint64_t window;
    uint64_t sent_bytes, synced_bytes, acked_bytes; /* totals of the frames that count against the window */
    struct sync_point {
        uint64_t id, bytes, posts;
    } syncs[FLOW_MAX_SYNCS];
    uint64_t sync_count;
    bool sync_refused;     /* a sync failed, so no result may be coming to reopen the window */
    bool stops_at_refusal; /* the daemon reads nothing while one of this client's sends waits for room */
    /* Until this time the daemon is known to be holding posts back for a receiver that makes progress. */
    int64_t held_until;

    iso_post_counts posts;
    uint64_t earlier_posts; /* sent on earlier connections, which the daemon's ordinals do not count */
    iso_message *refusal;   /* the earliest refusal that iso_flush has not reported */
};

static inline bool flow_is_open(const struct flow_window *flow) {
    return flow->sent_bytes - flow->acked_bytes <= flow->window;
}

static inline bool flow_all_posts_acked(const struct flow_window *flow) {
    return flow->posts.accepted + flow->posts.refused + flow->posts.unconfirmed == flow->posts.sent;
}

void flow_queue_sync(struct flow_window *flow, struct frame_writer *output);

/* Queues a sync, unless the syncs in flight will acknowledge every post. */
void flow_sync_posts(struct flow_window *flow, struct frame_writer *output);

/* Counts a frame that was just queued, and queues a sync if one is due. */
static inline void flow_count_frame(struct flow_window *flow, struct frame_writer *output,
                                    size_t frame_size) {
    flow->sent_bytes += frame_size;
    if (flow->sent_bytes - flow->synced_bytes > flow->window / 4)
        flow_queue_sync(flow, output);
}

/* Records that the daemon has accepted or refused everything that was sent. */
void flow_ack_all(struct flow_window *flow);

/* Resets the window after a lost connection. Returns how many posts were unacknowledged, for iso_flush. */
uint64_t flow_restart(struct flow_window *flow);

/* These take ownership of `result`. */
void flow_on_sync_result(struct flow_window *flow, iso_message *result);
void flow_on_refusal(struct flow_window *flow, iso_message *result, uint64_t ordinal);
