/* A connection's flow control. A blocked post or call does not block its connection, which records the send
 * here and goes on reading. Reading pauses only if a send blocks while more than FLOW_WINDOW bytes are
 * blocked already. A `sync` request is answered once every earlier send has been accepted or refused.
 *
 * A client can ask that no post of its be accepted after one was refused. Reading then pauses at every
 * blocked send, since a later post could go to a new holder of the name and be accepted first. It goes on
 * only for more posts to the same queue, or the same captured name, so that those share a commit. */
#pragma once

#include "daemon/delivery/address.h"
#include "daemon/delivery/blocked_send.h"
#include "daemon/delivery/refusal.h"

enum { FLOW_WINDOW = 2 << 20 };

struct flow {
    uint64_t next_reading_heartbeat;  /* by the coarse clock */
    struct list blocked_sends, syncs; /* oldest first */
    uint64_t sequence;                /* how many sends have ever blocked */
    size_t blocked_bytes;             /* the size of the frames of `blocked_sends` */
    bool is_past_window;              /* reading is paused until `blocked_bytes` is within the window again */
    bool has_refused_post;
    bool has_heartbeat;      /* the timer for flow_on_heartbeat is set */
    size_t open_ended_sends; /* the blocked sends whose waits the client cannot bound */
};

void flow_init(struct flow *flow);
void flow_deinit(struct flow *flow, struct actor *client);

void flow_add_blocked(struct flow *flow, struct blocked_send *blocked, size_t frame_size);
void flow_remove_blocked(struct flow *flow, struct blocked_send *blocked);

/* For a client that stops at a refusal: whether a post to this address may follow those that are blocked. */
bool flow_may_follow(const struct flow *flow, const struct address *to);

/* Returns ISO_E_CLOSED if the client has asked to stop at a refusal, and a new post could leave a gap. */
static inline int flow_check_post(const struct flow *flow, const struct actor *client,
                                  const struct address *to, struct fault *fault) {
    if (!client->stops_at_refusal || (!flow->has_refused_post && !flow->is_past_window) ||
        flow_may_follow(flow, to))
        return 0;
    return explain_stop_at_refusal(fault);
}

/* The client's frames cause so much work that the daemon reads them slowly, so it gets a FRAME_WAITING. */
void flow_on_slow_reading(struct flow *flow, const struct actor *client, struct buffer *out);

/* While posts wait without a deadline, the client gets a FRAME_WAITING now and then. Its library can so tell
 * a slow receiver from a frozen daemon. The first sets the timer for that, an internal request of the client.
 * The second handles the timer's expiry. */
void flow_start_heartbeat(struct flow *flow, struct actor *client);
void flow_on_heartbeat(struct flow *flow, struct actor *client, struct buffer *out);

/* Makes a sync wait for the sends that are blocked now. The sync counts against the limit `requests`. */
int flow_defer_sync(struct flow *flow, struct actor *client, uint64_t id, struct fault *fault);

/* If the oldest deferred sync may be answered now, removes it, sets `*id` and returns true. */
bool flow_take_ready_sync(struct flow *flow, struct actor *client, uint64_t *id);
