#include "client/lib/frame/flow.h"

#include "client/lib/frame/frame_id.h"

void flow_queue_sync(struct flow_window *flow, struct frame_writer *output) {
    uint64_t number = flow->sync_count++;
    if (!output_queue_request(output, frame_id(ID_SYNC, number), "sync", NULL, 0))
        flow->sync_refused = true;
    flow->syncs[number % FLOW_MAX_SYNCS] =
        (struct sync_point){frame_id(ID_SYNC, number), flow->sent_bytes, flow->posts.sent};
    flow->synced_bytes = flow->sent_bytes;
}

void flow_sync_posts(struct flow_window *flow, struct frame_writer *output) {
    const struct sync_point *latest = &flow->syncs[(flow->sync_count - 1) % FLOW_MAX_SYNCS];
    if (!flow_all_posts_acked(flow) && (latest->posts != flow->posts.sent || flow->sync_refused))
        flow_queue_sync(flow, output);
}

static void acknowledge(struct flow_window *flow, uint64_t bytes, uint64_t posts) {
    if (bytes > flow->acked_bytes)
        flow->acked_bytes = bytes;
    /* `refused` may include later posts, so `accepted` can be too low until every post is acknowledged. */
    uint64_t others = flow->posts.refused + flow->posts.unconfirmed;
    if (posts > flow->posts.accepted + others)
        flow->posts.accepted = posts - others;
}

void flow_ack_all(struct flow_window *flow) {
    acknowledge(flow, flow->sent_bytes, flow->posts.sent);
    flow->synced_bytes = flow->sent_bytes;
    flow->sync_refused = false;
}

uint64_t flow_restart(struct flow_window *flow) {
    iso_post_counts *posts = &flow->posts;
    uint64_t unknown = posts->sent - posts->accepted - posts->refused - posts->unconfirmed;
    if (unknown && !flow->refusal) {
        flow->refusal = message_new_failure(0, ISO_E_DISCONNECTED,
                                            "the connection to the daemon was lost before it confirmed some "
                                            "posts; they may not have arrived");
        posts->first_refused = posts->sent - unknown + 1;
    }
    posts->unconfirmed += unknown;
    flow->earlier_posts = posts->sent;
    flow->held_until = 0;
    flow_ack_all(flow);
    return unknown;
}

void flow_on_sync_result(struct flow_window *flow, iso_message *result) {
    const struct sync_point *mark = &flow->syncs[id_number(result->id) % FLOW_MAX_SYNCS];
    if (result->status)
        flow->sync_refused = true;
    else if (mark->id == result->id)
        acknowledge(flow, mark->bytes, mark->posts);
    iso_message_free(result);
}

void flow_on_refusal(struct flow_window *flow, iso_message *result, uint64_t ordinal) {
    /* Such a client's posts end in order, so this tells the count even if no sync is ever answered. */
    if (flow->stops_at_refusal && !flow->posts.refused)
        flow->posts.accepted = ordinal - 1;
    flow->posts.refused++;
    /* Keep the lowest ordinal: a post that waited for room is refused after later posts that did not. */
    if (flow->refusal && flow->posts.first_refused <= ordinal) {
        iso_message_free(result);
        return;
    }
    iso_message_free(flow->refusal);
    flow->refusal = result;
    flow->posts.first_refused = ordinal;
}
