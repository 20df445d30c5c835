/* Removes the jobs of deleted queues, in short steps between batches.
 *
 * Deleting a row writes its page to the log. So deleting a backlog in one transaction would hold up every
 * other queue, and would need as much free space as the backlog has. Instead the row `deleted/N` of the table
 * `counters` says that the jobs of queue number N are to go. Nothing finds them meanwhile, since every search
 * starts from a row of `queues`. */
#pragma once

#include "daemon/disk/database.h"

/* For the batch that deletes the queue's own row. It removes a few jobs at once, and leaves the rest. */
void purge_queue(struct database *database, uint64_t number);

/* Whether jobs with this queue number may be left, so that a new queue must not get it. */
bool purge_is_pending(const struct database *database, uint64_t number);

/* For database_open. */
void purge_load(struct database *database);

/* Runs one transaction, if `has_purges` is set. Returns false if it fails. */
bool purge_step(struct database *database);
