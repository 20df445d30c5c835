/* Puts the configuration's queues into effect. */
#pragma once

#include "daemon/queue/queue.h"

/* With the registry held: opens these queues, or changes their settings. A new queue takes the place of a
 * pool or a provided name, with its workers and its posts. Any other queue stays, and is no longer a
 * configured one. An error changes nothing. */
int queues_configure(struct broker *broker, const struct queue_spec *specs, size_t count,
                     struct fault *fault);
