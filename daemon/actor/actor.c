#include "daemon/actor/actor.h"

#include "daemon/actor/broker.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

void actor_release(struct actor *actor) {
    if (!reference_drop(&actor->references))
        return;
    assert(actor_state(actor) == ACTOR_DESTROYED);
    assert(!actor->slots && !actor->notification_bytes && !actor->name_count);
    free(actor->name);
    credentials_release(actor->credentials);
    account_release(actor->account);
    actor->ops->free(actor);
}

/* Only an administrator can start an isolate, and any other local client has a quota that binds it. A proxy
 * passes errors on, as a queue does to whoever sent the job. */
bool actor_may_see_folders(const struct actor *actor) {
    return !identity_is_remote(actor->identity) && !actor->ops->is_proxy &&
           !account_is_restricted(actor->account);
}

struct actor_title actor_title(const struct actor *actor) {
    if (actor->ops->describe)
        return actor->ops->describe(actor);
    struct actor_title title;
    char pid[24] = "";
    if (actor->ops->is_process)
        snprintf(pid, sizeof pid, "%spid %" PRIu32, actor->name ? ", " : "", actor->identity.pid);
    snprintf(title.text, sizeof title.text, "%.8s %" PRIu64 " (%.100s%s)", actor->ops->noun,
             actor->identity.id, actor->name ? actor->name : "", pid);
    return title;
}

void actor_schedule_and_unlock(struct actor *actor, enum mail_filter added) {
    bool must_schedule = !actor->scheduled && !(actor->outcomes_only && added == ALL_MAIL);
    actor->scheduled |= must_schedule;
    lock_release(&actor->lock);
    /* This needs no reference. Only a turn can destroy the actor, and no other thread can start the next
     * turn. */
    if (must_schedule)
        scheduler_submit(&actor->broker->scheduler, &actor->task, RUN_QUEUE_WOKEN);
}

void actor_wake(struct actor *actor) {
    lock_acquire(&actor->lock);
    actor->wake_pending = true;
    actor_schedule_and_unlock(actor, SEND_OUTCOMES_ONLY);
}

/* The timer is never moved to a later time. It expires, finds nothing due, and is armed again. So a call that
 * is answered in time seldom touches the timer queue, which all threads share. */
void actor_arm_timer(struct actor *actor, uint64_t time) {
    assert(lock_is_held(&actor->lock));
    if (time >= actor->timer_due)
        return;
    actor->timer_due = time;
    timer_arm(&actor->broker->timers, &actor->timer, time);
}
