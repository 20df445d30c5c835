/* Opens and closes the exchange. */
#pragma once

#include "daemon/topic/exchange.h"

/* Sets `broker->exchange`, with an exchange in the caller's memory, which must outlast broker_deinit. */
int exchange_open(struct exchange *exchange, struct broker *broker, struct fault *fault);

/* Call this before the queues close and the retained values are saved, so that no publish misses either. */
void exchange_refuse_publishes(struct exchange *exchange);

/* Call this with no lock held, before broker_deinit. Later publishes are refused. */
void exchange_close(struct exchange *exchange);

/* Call this after broker_deinit. */
void exchange_deinit(struct exchange *exchange);
