/* Joining other daemons through NATS, as main.c sees it. Without `cluster` in the configuration, each of
 * these does nothing. */
#pragma once

#include "daemon/service/service.h"

/* Before anything runs. It first connects once the loop does. */
int cluster_start(struct service *service, struct fault *fault);

/* After the loop has ended: sends what was accepted, and says farewell. False if the bridge is still at work
 * at the deadline, and the process can only exit. */
bool cluster_stop(struct service *service, uint64_t deadline);

/* Once no worker is left. */
void cluster_free(struct service *service);
