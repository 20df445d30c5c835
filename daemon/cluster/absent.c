/* For a daemon that is built without libnats, whose configuration cannot have `cluster`. */
#include "daemon/cluster/cluster.h"

int cluster_start(struct service *service, struct fault *fault) {
    (void)service, (void)fault;
    return 0;
}

bool cluster_stop(struct service *service, uint64_t deadline) {
    (void)service, (void)deadline;
    return true;
}

void cluster_free(struct service *service) {
    (void)service;
}
