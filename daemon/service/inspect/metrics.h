/* The daemon's counts, in the text format of Prometheus. */
#pragma once

#include "daemon/service/service.h"

/* With no lock held. Its time follows the number of configured isolates, and of no other. */
void metrics_write(const struct service *service, struct buffer *out);
