/* Which of a client's ids are real. The kernel reports every user or group that the daemon's user namespace
 * does not map as one overflow id, which is usually 65534, the id of `nobody` and `nogroup`.
 *
 * So a client that shows this id is believed only where it cannot stand for another: if the namespace maps
 * every id, as the host's does, or if it maps this one and the client's process is inside the namespace. */
#pragma once

#include "daemon/service/access/rights.h"
#include "proto/fault.h"

struct id_map {
    uint32_t overflow;
    bool maps_overflow, maps_all;
};

struct user_namespace {
    struct id_map users, groups;
    bool owns_pid_namespace; /* as in a container: no outsider's process has a pid here */
};

void user_namespace_read(struct user_namespace *namespace);

/* Takes the groups that may be unmapped out of `credentials`, which are those of the peer of `socket`.
 * ISO_E_DENIED if the user may be unmapped. */
int user_namespace_check(const struct user_namespace *namespace, int socket, struct credentials *credentials,
                         struct fault *fault);
