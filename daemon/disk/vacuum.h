/* Returns disk space, in short steps between batches. It first removes the jobs of deleted queues (purge.h),
 * and then gives the database's free pages back to the file system. */
#pragma once

#include "daemon/disk/database_file.h"

/* A zeroed struct is ready for use. */
struct vacuum {
    uint64_t due_since; /* 0 unless enough pages are free */
    bool has_begun;
};

/* When to take the next step, if no task comes first. It is NEVER if there is nothing to do. */
uint64_t vacuum_next_time(struct vacuum *vacuum, const struct database *database);

/* After a failure there is no further step until the next commit. */
void vacuum_step(struct vacuum *vacuum, struct database *database);
