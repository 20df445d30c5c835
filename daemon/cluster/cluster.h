/* Starts and stops the bridge to other machines, which state/bridge.h describes. Unless the configuration has
 * the key `cluster`, these functions do nothing. */
#pragma once

#include "daemon/service/service.h"

/* Call this before any actor runs. The first attempt to connect comes once the event loop is running. */
int cluster_start(struct service *service, struct fault *fault);

/* Call this after the event loop has ended. It sends the accepted messages, and tells the other nodes that
 * this one leaves. Returns false if it has not finished by the deadline; the process can then only exit. */
bool cluster_stop(struct service *service, uint64_t deadline);

/* Call this once no worker thread is left. */
void cluster_free(struct service *service);
