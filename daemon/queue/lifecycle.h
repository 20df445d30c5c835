/* Opens and closes a queue's hub. */
#pragma once

#include "daemon/queue/queue.h"

/* With the registry held: the queue that has this name, or NULL. */
struct queue *queue_find(struct broker *broker, const char *name, size_t size);

/* With the registry held: returns ISO_E_EXISTS if something other than a queue holds the name. */
int queue_check_name(struct broker *broker, const char *name, size_t size, struct fault *fault);

/* With the registry held: finds the queue, or makes it with these settings if nobody holds the name. A new
 * queue is stored at its first change. */
int queue_find_or_open(struct queue_table *table, const char *name, size_t size,
                       const struct queue_settings *settings, const char *capture_list, struct queue **out,
                       struct fault *fault);

/* Returns ISO_E_LIMIT if a daemon cannot have that many queues. */
int queue_check_count(size_t count, struct fault *fault);

/* These are the steps of making a queue, for a caller that opens several queues or none. Within one hold of
 * the registry, each queue that is prepared must be discarded or published. If a pool or a provided name
 * holds the name, publishing takes its place (daemon/dispatch/succession.h). Nothing else may hold the name.
 */
int queue_prepare(struct queue_table *table, const char *name, size_t size,
                  const struct queue_settings *settings, struct queue **out, struct fault *fault);
void queue_discard(struct queue *queue);
void queue_publish(struct queue *queue);

/* With the registry held. It takes over `capture`, which is from queue_capture_prepare. */
void queue_set_settings(struct queue *queue, const struct queue_settings *settings,
                        struct queue_capture *capture);

/* For a `finish` function on the disk thread, with no lock held. The queue loses its name and its workers,
 * which are parked if it was deleted. Senders and waiters get `cause`. What is in the database stays as it
 * is. */
void queue_close(struct queue *queue, const struct fault *cause);
