/* Finds which of a client's ids can be trusted. The kernel reports every user or group that the daemon's user
 * namespace does not map as one overflow id, which is usually 65534, the id of `nobody` and `nogroup`.
 *
 * So the overflow id is trusted only where it cannot stand for another id: if the namespace maps every id, as
 * the host's does, or if it maps the overflow id and the client's process is inside the namespace. */
#pragma once

#include "daemon/service/access/rights.h"

struct id_map {
    uint32_t overflow;
    bool maps_overflow, maps_all;
};

struct user_namespace {
    struct id_map users, groups;
    bool owns_pid_namespace; /* as in a container: no process outside the namespace has a pid here */
};

void user_namespace_read(struct user_namespace *namespace);

/* The daemon's own credentials. Returns NULL if out of memory. */
struct credentials *user_namespace_own_credentials(const struct user_namespace *namespace);

/* Removes the groups that may be unmapped from `credentials`, which are those of the peer of `socket`.
 * Returns ISO_E_DENIED if the user may be unmapped. */
int user_namespace_check(const struct user_namespace *namespace, int socket, struct credentials *credentials,
                         struct fault *fault);
