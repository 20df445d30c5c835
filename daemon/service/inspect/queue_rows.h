/* What the listing `queues` and the method `inspect` show of a queue. It all comes from memory. */
#pragma once

#include "daemon/queue/queue.h"
#include "daemon/service/builder.h"
#include "daemon/service/inspect/listing.h"

extern const struct listing_ops queue_listing;

/* The rest need the registry. While the state is unavailable, a queue's counts of jobs are unknown. */

/* The number of the queue's waiting jobs, or nil if that is unknown. */
struct cell queue_waiting_cell(struct queue *queue);

/* Adds the keys of the queue's row but `name`, and then `running_jobs` and `unavailable`. */
void describe_queue_state(struct container_builder *map, struct queue *queue, size_t most_jobs,
                          bool is_administrator);
