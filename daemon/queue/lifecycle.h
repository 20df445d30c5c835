/* Opens and closes a queue's hub. */
#pragma once

#include "daemon/queue/queue.h"

/* With the registry held: the queue that has this name, or NULL. */
struct queue *queue_find(struct broker *broker, const char *name, size_t size);

/* With the registry held: returns ISO_E_EXISTS if something other than a queue holds the name. */
int queue_check_name(struct broker *broker, const char *name, size_t size, struct fault *fault);

/* With the registry held: makes a queue with a name that nobody holds. It is stored at its first change. */
int queue_open(struct queue_table *table, const char *name, size_t size,
               const struct queue_settings *settings, struct queue **out, struct fault *fault);

/* With the registry held. */
void queue_set_settings(struct queue *queue, const struct queue_settings *settings);

/* For a `finish` function on the disk thread, with no lock held. The queue loses its name and its workers.
 * Senders and waiters get `cause`. What is in the database stays as it is. */
void queue_close(struct queue *queue, const struct fault *cause);
