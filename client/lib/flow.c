#include "client/lib/flow.h"

#include "client/lib/ids.h"

void flow_queue_sync(struct flow *flow, struct output *output) {
    uint64_t number = flow->sync_count++;
    size_t start = output_begin_request(output, id_of(ID_SYNC, number), "sync");
    write_nil(&output->bytes);
    if (!output_end_frame(output, start, NULL, 0))
        flow->sync_refused = true;
    flow->syncs[number % FLOW_SYNCS] =
        (struct flow_mark){id_of(ID_SYNC, number), flow->sent_bytes, flow->posts.sent};
    flow->synced_bytes = flow->sent_bytes;
}

void flow_cover_posts(struct flow *flow, struct output *output) {
    const struct flow_mark *latest = &flow->syncs[(flow->sync_count - 1) % FLOW_SYNCS];
    if (!flow_posts_are_settled(flow) && (latest->posts != flow->posts.sent || flow->sync_refused))
        flow_queue_sync(flow, output);
}

static void settle(struct flow *flow, uint64_t bytes, uint64_t posts) {
    if (bytes > flow->settled_bytes)
        flow->settled_bytes = bytes;
    /* `refused` may count later posts too, so this errs low until all are settled. */
    uint64_t others = flow->posts.refused + flow->posts.unconfirmed;
    if (posts > flow->posts.accepted + others)
        flow->posts.accepted = posts - others;
}

void flow_settle_all(struct flow *flow) {
    settle(flow, flow->sent_bytes, flow->posts.sent);
    flow->synced_bytes = flow->sent_bytes;
    flow->sync_refused = false;
}

uint64_t flow_restart(struct flow *flow) {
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
    flow_settle_all(flow);
    return unknown;
}

void flow_take_sync(struct flow *flow, iso_message *result) {
    const struct flow_mark *mark = &flow->syncs[id_number(result->id) % FLOW_SYNCS];
    if (result->status)
        flow->sync_refused = true;
    else if (mark->id == result->id)
        settle(flow, mark->bytes, mark->posts);
    iso_message_free(result);
}

void flow_take_refusal(struct flow *flow, iso_message *result, uint64_t ordinal) {
    flow->posts.refused++;
    /* A post that waited for room is refused after later ones that did not. */
    if (flow->refusal && flow->posts.first_refused <= ordinal) {
        iso_message_free(result);
        return;
    }
    iso_message_free(flow->refusal);
    flow->refusal = result;
    flow->posts.first_refused = ordinal;
}
