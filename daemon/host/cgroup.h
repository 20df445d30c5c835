/* The limits that a container or a service manager has put on this process through its cgroups, v1 or v2.
 *
 * Each function reads the files again, and gives the lowest limit of the process's cgroup and of those
 * ancestors that are visible from its namespaces. */
#pragma once

#include <stdint.h>

#define CGROUP_UNLIMITED UINT64_MAX

/* In bytes, or CGROUP_UNLIMITED. */
uint64_t cgroup_memory_limit(void);

/* The CPU quota as a number of processors, rounded up, or CGROUP_UNLIMITED. It is never 0. A cpuset is not
 * counted here, since sched_getaffinity reports it. */
uint64_t cgroup_cpu_limit(void);
