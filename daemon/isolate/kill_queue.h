/* The isolates that are to be killed before the registry is released. The end of one isolate can take others
 * with it, and the queue keeps that from recursing, or from changing a list that is being walked.
 *
 * If hundreds are ahead of it, a queued isolate is *doomed* instead. A doomed isolate begins no turn and
 * spawns nothing, and a deferred job kills it (daemon/actor/deferred.h). Everything here needs the registry.
 */
#pragma once

#include "daemon/isolate/isolate.h"

/* Queues the isolate, unless it has ended. */
void isolate_queue_kill(struct isolate *isolate);

/* Queues the actor's linked children. */
void isolate_queue_kill_children(struct actor *parent);

/* Kills or dooms the queued isolates now, for a caller that cannot wait until it releases the registry. */
void isolate_run_kill_queue(struct broker *broker);

/* Kills a doomed isolate without waiting for its deferred job. */
void isolate_end_if_doomed(struct isolate *isolate);

/* Whether any doomed isolate may still have to end. */
static inline bool isolates_are_doomed(const struct broker *broker) {
    return broker->kill_jobs_done != broker->kill_jobs_begun;
}
