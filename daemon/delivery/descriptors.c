#include "daemon/delivery/descriptors.h"

#include "daemon/actor/descriptor.h"
#include "proto/descriptor.h"

#include <stdlib.h>

int check_descriptors_slow(struct actor *receiver, struct value value, const char *noun,
                           struct fault *fault) {
    size_t count = value_list_descriptors(value, NULL);
    if (count > MESSAGE_MAX_DESCRIPTORS)
        return fault_set(fault, ISO_E_TOO_LARGE, "the %s holds %zu descriptors, and %d is the most", noun,
                         count, MESSAGE_MAX_DESCRIPTORS);
    if (!count || actor_accepts_descriptors(receiver))
        return 0;
    if (!receiver->ops->accepts_descriptors)
        return fault_set(fault, ISO_E_INVALID,
                         "the %s holds a descriptor, which cannot go to a topic, a queue or another node",
                         noun);
    return fault_set(fault, ISO_E_INVALID, "the %s holds a descriptor, and %s%s does not accept descriptors",
                     noun, receiver->ops->is_proxy ? "a client that serves " : "",
                     actor_title(receiver).text);
}

int charge_descriptors_to_caller(struct actor *caller, struct value value, struct fault *fault) {
    if (!caller->ops->is_process || !account_is_quota(caller->account))
        return 0;
    int descriptors[MESSAGE_MAX_DESCRIPTORS];
    size_t count = value_list_descriptors(value, descriptors);
    assert(count <= MESSAGE_MAX_DESCRIPTORS);
    if (!count)
        return 0;
    struct descriptor_quota *quota = descriptor_quota_open(caller->identity.uid);
    if (!quota)
        return fault_no_memory(fault);
    int error = descriptors_move(quota, &caller->broker->limits, descriptors, count, fault);
    descriptor_quota_release(quota);
    return error;
}

struct held_descriptors {
    size_t count;
    int descriptors[];
};

void call_hold_descriptors(struct request *call, struct message *message) {
    size_t count = value_list_descriptors(message_value(message), NULL);
    assert(count <= MESSAGE_MAX_DESCRIPTORS && !message->has_shared_payload);
    struct held_descriptors *held = count ? malloc(sizeof *held + count * sizeof(int)) : NULL;
    if (!held)
        return;
    held->count = value_list_descriptors(message_value(message), held->descriptors);
    message->has_lent_descriptors = true;
    atomic_store(&call->held_descriptors, held);
}

void call_return_descriptors(struct request *call, struct message *message) {
    message->has_lent_descriptors = false;
    free(atomic_exchange(&call->held_descriptors, NULL));
}

void call_drop_descriptors(struct request *call) {
    if (atomic_load(&call->state) & REQUEST_DELIVERED)
        return;
    struct held_descriptors *held = atomic_exchange(&call->held_descriptors, NULL);
    while (held && held->count)
        descriptor_release(held->descriptors[--held->count]);
    free(held);
}
