/* A process's user and groups, as the kernel gave them when the process connected. A client shares them with
 * the isolates that it starts, and those with their children. They never change once they are shared. */
#pragma once

#include "daemon/base/atomic.h"

#include <stdbool.h>
#include <sys/types.h>

struct credentials {
    atomic_uint references;
    uid_t uid;
    gid_t gid;
    bool gid_is_unmapped; /* `gid` is then the kernel's overflow id, which must not be shown or trusted */
    size_t group_count;
    gid_t groups[]; /* the supplementary groups, without any that may be unmapped */
};

/* The caller fills in the groups. Returns NULL if out of memory. */
struct credentials *credentials_new(uid_t uid, gid_t gid, size_t group_count);

/* Both accept NULL. */
struct credentials *credentials_retain(struct credentials *credentials);
void credentials_release(struct credentials *credentials);
