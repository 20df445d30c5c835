/* Creates a broker together with the state of the layers on top of it: tracing and isolates. */
#pragma once

#include "daemon/actor/broker.h"

int broker_new(const struct limits *limits, unsigned max_workers, struct broker **out, struct fault *fault);

/* Call this when every client has been destroyed. It kills the isolates and frees the broker. If a worker is
 * still busy at the deadline, it frees nothing and returns false, and the process can only exit. */
bool broker_free(struct broker *broker, uint64_t deadline);
