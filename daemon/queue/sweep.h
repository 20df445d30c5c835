/* A sweep is the disk task that follows the clock: it makes ready the delayed jobs that are due, and deletes
 * the results that have expired. It runs only when there is such work. These need the queue's lock. */
#pragma once

#include "daemon/queue/queue.h"

void sweep_init(struct queue *queue);

/* Submits a sweep if one is due, and otherwise arms the queue's timer for the next. */
void sweep_schedule(struct queue *queue);

/* Submits a sweep now, which also writes the queue's settings. */
void sweep_submit(struct queue *queue);
