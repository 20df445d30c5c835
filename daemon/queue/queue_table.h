/* What concerns all queues together: opening the stored ones at the start, and closing them at the stop. */
#pragma once

#include "daemon/queue/queue.h"

/* Sets `broker->queues`. Call disk_open afterwards, which opens the queues that are stored. */
int queues_start(struct broker *broker, struct fault *fault);

/* Call this when the wall clock has been set, without the registry. Delayed jobs may be due now. */
void queues_on_clock_set(struct broker *broker);

/* Call this once broker_is_stopping, without the registry. It tells those who wait for a job that is not
 * running, since no job starts any more. */
void queues_begin_stop(struct broker *broker);

/* Call this when no isolate or client is left. It waits for the last commit, however long that takes, and
 * closes every queue. It does nothing unless queues_start was called. */
void queues_stop(struct broker *broker);
void queues_free(struct queue_table *table); /* accepts NULL */
