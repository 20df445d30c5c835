/* A queue's window: the next ready jobs, which are loaded ahead so that a worker need not wait for the disk.
 * It is bounded, and empty while the queue has neither a worker nor a provider. */
#pragma once

#include "daemon/queue/job.h"

/* For the disk thread, outside a transaction and with no lock held: loads the jobs that are wanted. */
void window_fill(struct queue *queue, struct database *database);

/* The rest need the queue's lock. */

void window_init(struct queue *queue);

/* Has the disk thread load jobs if the window is low, or empties a window that nobody needs. */
void window_update(struct queue *queue);

/* Moves the cursor back to the start, since a job before it may be ready and not in memory. */
void window_rewind(struct queue *queue);

/* Forgets the jobs in the window, and rewinds. They are then loaded again in order. */
void window_clear(struct queue *queue);

/* These two are the hub's operations. */
bool window_dispatch_one(struct hub *hub);
void window_on_return(struct hub *hub, const struct message *message);
