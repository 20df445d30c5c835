/* The manifest: a small text file beside the database, with what the daemon must know even when the database
 * is damaged. Its first line says how far the log had got, so that a start notices commits that are missing.
 * SQLite takes a short or damaged log for a crash in mid-commit, and says nothing. Each other line has a
 * queue's name, so that it stays taken, and then a space before each pattern that the queue captures.
 *
 * It is written after a commit, and is not synced with each. So it can be behind the database but never
 * ahead, and failing to write it loses no data. */
#pragma once

#include "proto/buffer.h"
#include "proto/fault.h"

/* The epoch is a counter in the database. It rises in the first commit after each checkpoint, and so tells
 * one run of the log from the next. Counting commits instead would add a page to each of them. */
struct log_position {
    uint64_t epoch, frames;
};

struct manifest {
    bool is_open;
    int file;
};

/* Reads the manifest, without a change to the folder. The position is zero if it is missing or unreadable. */
struct log_position manifest_read_position(const char *folder);

/* Appends the queues' lines, each with a newline after it. Returns false if they cannot all be read. */
bool manifest_read_names(const char *folder, struct buffer *names);

/* Opens the manifest for writing, and creates it if there is none. */
int manifest_open(struct manifest *manifest, const char *folder, struct fault *fault);
void manifest_close(struct manifest *manifest);

/* These return false, with errno set, if they fail. */
bool manifest_write_position(struct manifest *manifest, struct log_position position);
bool manifest_write_names(struct manifest *manifest, const struct buffer *names);
bool manifest_sync(struct manifest *manifest);
bool manifest_forget_position(struct manifest *manifest); /* and syncs that */
