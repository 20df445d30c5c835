/* Reads a consistent copy of the database piece by piece, between batches, for a backup.
 *
 * Right after a checkpoint the database file is complete, and only the next checkpoint changes it. So a
 * snapshot is that file, with checkpoints put off meanwhile, and it needs no disk space beyond a longer log.
 * There is one snapshot at a time. These functions are for a disk task's `finish`. */
#pragma once

#include "daemon/disk/database.h"

/* Who is reading the snapshot, or 0 if nobody has done so lately. */
uint64_t snapshot_reader(const struct database *database);

/* Takes a snapshot that has every commit so far. `reader` is any number but 0. */
int snapshot_take(struct database *database, uint64_t reader, struct fault *fault);

/* The size of the last snapshot that was taken. */
uint64_t snapshot_size(const struct database *database);

/* Fails if the reader's snapshot is gone. Reading its last byte ends it. */
int snapshot_read(struct database *database, uint64_t reader, uint64_t offset, uint8_t *bytes, size_t size,
                  struct fault *fault);
