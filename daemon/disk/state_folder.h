/* The state folder, which holds the database. It is private, and one daemon at a time holds it. */
#pragma once

#include "proto/fault.h"

#include <limits.h>

#define DATABASE_FILE "isoport.db"
#define LOG_FILE DATABASE_FILE "-wal"
#define MANIFEST_FILE DATABASE_FILE "-manifest"

enum { STATE_FOLDER_LIMIT = 400 }; /* SQLite takes paths of up to 512 bytes */

/* The default for a daemon with this socket. It is empty if the daemon's user has no home. */
void state_folder_default(const char *socket_path, char folder[static PATH_MAX]);

/* Fails if the path is empty, or too long. It does not look at the file system. */
int state_folder_check_path(const char *folder, struct fault *fault);

/* Locks the folder, which must exist. The lock lasts until `*descriptor` is closed. If that is not -1, it is
 * from an earlier call, and is kept unless the folder has been replaced. Returns ISO_E_EXISTS if another
 * daemon has the lock. */
int state_folder_lock(const char *folder, int *descriptor, struct fault *fault);

/* Creates the folder unless it exists, locks it as state_folder_lock does, and makes sure that it is writable
 * and private. */
int state_folder_prepare(const char *folder, int *descriptor, struct fault *fault);

/* Opens a file of the folder for reading and writing, with more `flags` for open, and makes it private. */
int state_folder_open_file(const char *path, int flags, int *descriptor, struct fault *fault);

/* Sets and returns the error for a system call that has just failed to `verb` the path. */
int state_folder_explain(const char *verb, const char *path, struct fault *fault);
