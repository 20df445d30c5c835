#include "daemon/server/flow.h"

#include "daemon/delivery/request.h"

#include <stdlib.h>

struct sync {
    struct list link;
    uint64_t id, sequence;
};

void flow_init(struct flow *flow) {
    *flow = (struct flow){0};
    list_init(&flow->set_aside);
    list_init(&flow->syncs);
}

void flow_deinit(struct flow *flow, struct actor *client) {
    /* The admissions are core's, and go on without their sender. */
    list_init(&flow->set_aside);
    for (uint64_t id; flow_release_sync(flow, client, &id);) {
    }
}

void flow_set_aside(struct flow *flow, struct blocked_send *blocked, size_t frame_size) {
    flow->is_overrun = flow->waiting_bytes > FLOW_WINDOW;
    flow->waiting_bytes += frame_size;
    blocked->sender_cost = (uint32_t)frame_size;
    blocked->sequence = ++flow->sequence;
    list_append(&flow->set_aside, &blocked->sender_link);
}

void flow_settle(struct flow *flow, struct blocked_send *blocked) {
    list_remove(&blocked->sender_link);
    flow->waiting_bytes -= blocked->sender_cost;
    flow->is_overrun &= flow->waiting_bytes > FLOW_WINDOW;
}

int flow_hold_sync(struct flow *flow, struct actor *client, uint64_t id, struct fault *fault) {
    struct sync *sync = malloc(sizeof *sync);
    int error = sync ? slot_reserve(client, fault) : fault_no_memory(fault);
    if (error) {
        free(sync);
        return error;
    }
    *sync = (struct sync){.id = id, .sequence = flow->sequence};
    list_append(&flow->syncs, &sync->link);
    return 0;
}

bool flow_release_sync(struct flow *flow, struct actor *client, uint64_t *id) {
    if (list_is_empty(&flow->syncs))
        return false;
    if (!flow_is_settled(flow) &&
        container_of(flow->set_aside.next, struct blocked_send, sender_link)->sequence <=
            container_of(flow->syncs.next, struct sync, link)->sequence)
        return false;
    struct sync *sync = container_of(list_pop(&flow->syncs), struct sync, link);
    *id = sync->id;
    free(sync);
    slot_release(client);
    return true;
}
