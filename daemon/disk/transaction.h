/* Transactions and checkpoints, and what they do about a disk that is full or failing. This is for the disk
 * thread's own code. */
#pragma once

#include "daemon/disk/database_file.h"

/* For database_open. */
void database_prepare_for_writes(struct database *database);
void database_record_names(struct database *database);

void database_begin(struct database *database);

/* Commits and syncs. If anything has failed since database_begin, it rolls back and returns that error. */
int database_commit(struct database *database, struct fault *fault);

/* Copies the log into the database file. `mode` is SQLITE_CHECKPOINT_PASSIVE, or SQLITE_CHECKPOINT_TRUNCATE
 * to return the log's disk space too. Returns false if the database has an error, before or after. */
bool database_checkpoint(struct database *database, int mode);

/* Whether a commit has found the disk full in the last few seconds. */
bool database_is_short_of_space(const struct database *database);

/* For after each batch. A failure is only logged, since the log keeps the commits. */
void database_checkpoint_if_due(struct database *database);
