/* Reads the mounts of this process from /proc/self/mountinfo. */
#pragma once

#include <stdbool.h>
#include <stdio.h>

struct mount_entry {
    const char *root; /* the folder of the mounted file system that appears at `mount_point` */
    const char *mount_point, *type, *super_options;
};

struct mountinfo {
    FILE *file;
    char *line;
    size_t capacity;
};

/* Reads the next mount, whose strings last until the next call. Start with a zeroed reader, and go on until
 * this returns false, which frees the reader's resources. Without /proc there are no mounts. */
bool mountinfo_next(struct mountinfo *reader, struct mount_entry *mount);
