/* Chooses the holder to end when refusing the largest has not been enough (headroom.h). */
#pragma once

#include "daemon/account/holder.h"

struct eviction {
    void (*end)(void *owner, const char *why);
    void *owner;
    const char *why; /* static */
    char line[400];  /* for the log */
};

/* With the registry held, which keeps the owner from going. Returns false if no holder has to end. Otherwise
 * the caller must end the owner, whose memory counts as freed from now on. */
bool eviction_choose(struct daemon_account *daemon, struct eviction *eviction);
