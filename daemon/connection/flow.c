#include "daemon/connection/flow.h"

#include "daemon/delivery/request.h"
#include "proto/frame.h"

#include <stdlib.h>
#include <sys/param.h>

struct deferred_sync {
    struct list link;
    uint64_t id, sequence;
};

void flow_init(struct flow *flow) {
    *flow = (struct flow){0};
    list_init(&flow->blocked_sends);
    list_init(&flow->syncs);
}

void flow_deinit(struct flow *flow, struct actor *client) {
    /* Blocked sends outlive the connection, and daemon/delivery frees them. */
    list_init(&flow->blocked_sends);
    for (uint64_t id; flow_take_ready_sync(flow, client, &id);) {
    }
}

/* Whether the client cannot tell how long the send may keep it waiting. If it stops at a refusal, each of its
 * unread posts may wait in turn, whatever their timeouts are. A post that is deferred, which can also happen
 * after a wait, outlasts its timeout. */
static bool is_open_ended(const struct blocked_send *blocked) {
    return blocked->sender->stops_at_refusal ||
           (!blocked->is_call && (!blocked->has_own_timeout || blocked->receiver->ops->defer));
}

void flow_add_blocked(struct flow *flow, struct blocked_send *blocked, size_t frame_size) {
    flow->is_past_window = blocked->sender->stops_at_refusal || flow->blocked_bytes > FLOW_WINDOW;
    flow->open_ended_sends += is_open_ended(blocked);
    flow->blocked_bytes += frame_size;
    blocked->sender_cost = (uint32_t)frame_size;
    blocked->sequence = ++flow->sequence;
    list_append(&flow->blocked_sends, &blocked->sender_link);
}

void flow_remove_blocked(struct flow *flow, struct blocked_send *blocked) {
    list_remove(&blocked->sender_link);
    flow->blocked_bytes -= blocked->sender_cost;
    flow->open_ended_sends -= is_open_ended(blocked);
    flow->is_past_window &= flow->blocked_bytes > (blocked->sender->stops_at_refusal ? 0 : FLOW_WINDOW);
}

bool flow_may_follow(const struct flow *flow, const struct address *to) {
    const struct blocked_send *last = list_last(&flow->blocked_sends, struct blocked_send, sender_link);
    return last && last->sender->stops_at_refusal && last->receiver->ops->may_follow &&
           !flow->has_refused_post && flow->blocked_bytes <= FLOW_WINDOW &&
           last->receiver->ops->may_follow(last, to);
}

static uint64_t heartbeat_interval(const struct actor *client) {
    return MIN((client->broker->limits.send_timeout + 1) * MILLISECOND / 2, SECOND);
}

void flow_on_slow_reading(struct flow *flow, const struct actor *client, struct buffer *out) {
    uint64_t now = clock_coarse();
    if (now < flow->next_reading_heartbeat)
        return;
    flow->next_reading_heartbeat = now + heartbeat_interval(client);
    frame_end(out, frame_begin(out, FRAME_WAITING, 0), 0);
}

void flow_start_heartbeat(struct flow *flow, struct actor *client) {
    struct request *timer;
    if (flow->has_heartbeat || !flow->open_ended_sends ||
        request_new(client, REQUEST_INTERNAL, NULL, 0, &timer, &(struct fault){0}))
        return;
    flow->has_heartbeat = true;
    request_begin(timer, clock_now() + heartbeat_interval(client));
}

void flow_on_heartbeat(struct flow *flow, struct actor *client, struct buffer *out) {
    flow->has_heartbeat = false;
    if (flow->open_ended_sends)
        frame_end(out, frame_begin(out, FRAME_WAITING, 0), 0);
    flow_start_heartbeat(flow, client);
}

int flow_defer_sync(struct flow *flow, struct actor *client, uint64_t id, struct fault *fault) {
    struct deferred_sync *sync = malloc(sizeof *sync);
    int error = sync ? slot_reserve(client, fault) : fault_no_memory(fault);
    if (error) {
        free(sync);
        return error;
    }
    *sync = (struct deferred_sync){.id = id, .sequence = flow->sequence};
    list_append(&flow->syncs, &sync->link);
    return 0;
}

bool flow_take_ready_sync(struct flow *flow, struct actor *client, uint64_t *id) {
    if (list_is_empty(&flow->syncs))
        return false;
    const struct blocked_send *oldest = list_first(&flow->blocked_sends, struct blocked_send, sender_link);
    if (oldest && oldest->sequence <= list_first(&flow->syncs, struct deferred_sync, link)->sequence)
        return false;
    struct deferred_sync *sync = container_of(list_pop(&flow->syncs), struct deferred_sync, link);
    *id = sync->id;
    free(sync);
    slot_release(client);
    return true;
}
