/* A queue's row in the database, which has its settings and its counts. So the counts are known at start-up
 * without a look at the jobs. A batch changes a copy, which becomes the queue's once the batch is committed.
 * Everything here is for the disk thread, with no lock held. */
#pragma once

#include "daemon/queue/queue.h"

/* A `write` function calls this before it changes any of the queue's jobs. The row is then written at the
 * end of the batch. */
struct queue_changes *summary_begin_changes(struct queue *queue);

/* Fills in the times of a summary, from the queue's jobs. */
void summary_read_times(struct queue *queue, struct database *database, struct queue_summary *summary);

/* Gives the queue the number that its row has. */
void queue_set_number(struct queue *queue, uint64_t number);

/* The queue that has this number, or NULL. */
struct queue *queue_with_number(struct queue_table *table, uint64_t number);
