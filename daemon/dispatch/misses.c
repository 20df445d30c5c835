#include "daemon/dispatch/misses.h"

#include "daemon/delivery/admission.h"

#include <inttypes.h>
#include <stdio.h>
#include <sys/param.h>

void misses_report(struct member *member) {
    struct actor *owner = member->port->owner;
    const struct name *name = member->hub->name;
    assert(lock_is_held(&owner->lock));
    struct message *report =
        relaxed_load(&member->missed) ? message_new(VALUE_NIL, name->text, name->size) : NULL;
    if (!report)
        return;
    report->port = member->port;
    report->to = member->port->id;
    report->sender = owner->broker->identity;
    report->missed = misses_take(member);
    enqueue_new(NULL, report);
}

/* A mailbox that is empty will never drain, so its report is queued at once. Such a member has missed a post
 * because of a limit on memory, or because another node dropped it. */
static void add_and_unlock(struct member *member, uint64_t count) {
    struct actor *owner = member->port->owner;
    uint64_t total = relaxed_load(&member->missed) + MIN(count, UINT32_MAX);
    relaxed_store(&member->missed, (uint32_t)MIN(total, UINT32_MAX));
    if (member->reports_misses && !owner->mailbox.used) {
        misses_report(member);
        notify_and_unlock(owner);
        return;
    }
    if (member->reports_misses)
        list_move(&owner->stalled_memberships, &member->membership.stalled_link);
    lock_release(&owner->lock);
}

static void log_first_miss(struct member *member, size_t queued) {
    struct actor *owner = member->port->owner;
    char user[24] = "";
    if (!identity_is_remote(owner->identity))
        snprintf(user, sizeof user, " of uid %" PRIu32, owner->identity.uid);
    log_rate_limited(&owner->broker->refusal_log,
                     "%s%s has %zu bytes queued and no room, so it misses messages of the topic \"%s\"",
                     actor_title(owner).text, user, queued, member->hub->name->text);
}

void misses_count(struct broker *broker, uint64_t count) {
    counter_add(COUNTER_TOPIC_MISSES, count);
    relaxed_add(&broker->refused, count);
    relaxed_add(&broker->refusals[-ISO_E_FULL], count);
}

void misses_record_and_unlock(struct member *member, const struct message *message) {
    struct actor *owner = member->port->owner;
    struct broker *broker = owner->broker;
    bool is_first = !relaxed_load(&member->missed);
    size_t queued = owner->mailbox.used;
    misses_count(broker, 1);
    add_and_unlock(member, 1);
    if (is_first)
        log_first_miss(member, queued);
    if (is_first || is_traced(broker))
        broker->observer->on_miss(owner, message, is_first);
}

void misses_add_to_all(struct hub *topic, uint64_t count) {
    lock_scope(&topic->actor.lock);
    list_for_each (member, &topic->members, struct member, hub_link) {
        if (identity_is_remote(member->port->owner->identity))
            continue;
        lock_acquire(&member->port->owner->lock);
        add_and_unlock(member, count);
    }
}
