#include "daemon/dispatch/topic.h"

#include "daemon/delivery/address.h"
#include "daemon/delivery/admission.h"
#include "daemon/delivery/receive.h"
#include "daemon/dispatch/misses.h"

static int admit(const struct send_attempt *attempt, struct fault *fault) {
    if (attempt->message->is_call)
        return fault_set(fault, ISO_E_INVALID, "%s is a topic, which takes posts and no calls",
                         actor_title(attempt->message->port->owner).text);
    return admit_to_mailbox(attempt, fault);
}

/* The sender's quota does not pay for a copy, or a subscriber that does not read would stop the publisher. */
static void give_copy(struct member *member, const struct message *original, struct blob **payload) {
    struct actor *owner = member->port->owner;
    size_t cost = message_cost(original);
    lock_acquire(&owner->lock);
    bool has_room = check_room(owner, ADMISSION_NORMAL, cost) == ROOM_OK &&
                    account_has_room_for_message(owner->account, owner->mailbox.used, cost);
    struct message *copy = has_room ? message_copy(original, payload) : NULL;
    if (!copy) {
        misses_record_and_unlock(member, original);
        return;
    }
    copy->sender = original->sender;
    copy->mail.mark = original->mail.mark;
    copy->bounce = original->bounce;
    copy->missed = misses_take(member);
    counter_add(COUNTER_POSTS_ACCEPTED, message_is_counted(copy));
    enqueue_forwarded(member->port, copy);
    notify_and_unlock(owner);
}

static bool dispatch_one(struct hub *hub) {
    const struct message *message = hub->port->first;
    struct blob *payload = NULL;
    list_for_each (member, &hub->members, struct member, hub_link)
        if (member->is_accepting &&
            !(message->is_local_only && identity_is_remote(member->port->owner->identity)))
            give_copy(member, message, &payload);
    if (payload)
        blob_release(payload);
    count_finished(message);
    message_free(hub_pop(hub));
    return true;
}

static void on_members_change(struct hub *hub, const struct actor *owner) {
    struct cluster_hooks *cluster = owner->broker->cluster;
    if (cluster && !identity_is_remote(owner->identity))
        cluster->on_topic_change(cluster, hub->name);
}

const struct hub_ops topic_ops = {.actor = {HUB_ACTOR_OPS, .noun = "name", .admit = admit,
                                            .explain_refusal = hub_explain_refusal, .has_no_backlog = true},
                                  .size = sizeof(struct hub),
                                  .dispatch_one = dispatch_one,
                                  .on_members_change = on_members_change,
                                  .members_hold_name = true};
