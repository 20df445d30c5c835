#include "daemon/isolate/kill_queue.h"

#include "daemon/actor/deferred.h"
#include "daemon/isolate/end.h"

#include <stdlib.h>

enum { MOST_NAMED_AT_ONCE = 256 };

void isolate_queue_kill(struct isolate *isolate) {
    struct broker *broker = isolate->actor.broker;
    assert(registry_is_held(broker));
    if (isolate_has_ended(isolate)) /* it could be freed while a deferred job still lists it */
        return;
    list_move(&broker->kill_queue, &isolate->parent_link);
    broker->before_unlock = isolate_run_kill_queue;
}

void isolate_queue_kill_children(struct actor *parent) {
    list_for_each (child, &parent->linked_children, struct isolate, parent_link)
        isolate_queue_kill(child);
}

static void kill_queued(struct list *parent_link) {
    isolate_close(container_of(parent_link, struct isolate, parent_link), END_KILLED,
                  "along with its parent, its console or its tree");
}

static void process_kill(struct deferred_job *job, struct list *item) {
    (void)job;
    kill_queued(item);
}

static void finish_kills(struct deferred_job *job, struct broker *broker) {
    (void)job;
    broker->kill_jobs_done++;
}

/* Dooms the isolates on the kill queue and all their linked descendants, and defers their ends. Those that
 * hold names of their own still end now, unless they are many, so that a successor finds the names free.
 * Returns false if out of memory. */
static bool defer_kills(struct broker *broker) {
    struct deferred_job *job = malloc(sizeof *job);
    if (!job)
        return false;
    *job = (struct deferred_job){.process = process_kill, .finish = finish_kills};
    DEFINE_LIST(doomed);
    DEFINE_LIST(named);
    size_t named_count = 0;
    for (struct isolate *isolate; (isolate = list_first(&broker->kill_queue, struct isolate, parent_link));) {
        struct actor *actor = &isolate->actor;
        relaxed_store(&isolate->is_doomed, true);
        isolate_queue_kill_children(actor);
        bool ends_now = actor->name_count > actor->membership_count && named_count++ < MOST_NAMED_AT_ONCE;
        list_move(ends_now ? &named : &doomed, &isolate->parent_link);
    }
    broker_defer(broker, job, &doomed);
    broker->kill_jobs_begun++;
    while (!list_is_empty(&named))
        kill_queued(named.next);
    return true;
}

void isolate_run_kill_queue(struct broker *broker) {
    while (!list_is_empty(&broker->kill_queue))
        if (registry_has_budget(broker) || !defer_kills(broker))
            kill_queued(broker->kill_queue.next);
    broker->before_unlock = NULL;
}

void isolate_end_if_doomed(struct isolate *isolate) {
    assert(registry_is_held(isolate->actor.broker));
    if (relaxed_load(&isolate->is_doomed))
        kill_queued(&isolate->parent_link);
}
