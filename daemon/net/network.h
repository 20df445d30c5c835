/* What all connections share. */
#pragma once

#include "daemon/net/lookout.h"
#include "daemon/service/service.h"

#include <event2/event.h>

struct network {
    const struct service *service;
    struct event_base *base;
    struct lookout lookout;
    atomic_size_t connections; /* that have yet to let go of the above */
};
