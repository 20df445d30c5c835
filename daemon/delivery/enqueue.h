/* A message enters a mailbox: it is queued, counted and traced, and the log hears if the mailbox is filling
 * up. With the lock of message->port's owner held; the caller has checked for room, and does the waking. */
#pragma once

#include "daemon/actor/observer.h"

__attribute__((cold)) void arrival_heed_crowding(struct actor *sender, const struct message *message);

static inline __attribute__((always_inline)) void arrival_queue(struct actor *receiver, struct actor *sender,
                                                                struct message *message) {
    struct mailbox *mailbox = &receiver->mailbox;
    mailbox_push(mailbox, receiver->account, message);
    if (mailbox->is_crowded || mailbox->used > relaxed_load(&receiver->broker->limits.mailbox_size) / 4 * 3)
        arrival_heed_crowding(sender, message);
}

/* From its sender, which is NULL if that is not at hand. */
static inline __attribute__((always_inline)) void arrival_accept(struct actor *receiver, struct actor *sender,
                                                                 struct message *message) {
    _Atomic uint64_t *meters = this_thread_counters();
    counter_add_in(meters, COUNTER_MESSAGES, 1);
    counter_add_in(meters, COUNTER_BYTES, (uint64_t)message->size + message->shared_size);
    if (is_traced(receiver->broker))
        observe_post(sender, message);
    arrival_queue(receiver, sender, message);
}

/* From a hub, which accepted it. */
static inline void arrival_pass_on(struct actor *member, struct message *message) {
    counter_add(COUNTER_REQUEUED, 1);
    if (is_traced(member->broker))
        observe_passing_on(message);
    arrival_queue(member, NULL, message);
}
