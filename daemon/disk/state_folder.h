/* The state folder, which holds the database. It is private, and one daemon at a time holds it. */
#pragma once

#include "proto/fault.h"

#include <limits.h>

enum { STATE_FOLDER_LIMIT = 400 }; /* SQLite takes paths of up to 512 bytes */

/* The default for a daemon with this socket. It is empty if the daemon's user has no home. */
void state_folder_default(const char *socket_path, char folder[static PATH_MAX]);

/* Fails if the path is empty, or too long. It does not look at the file system. */
int state_folder_check_path(const char *folder, struct fault *fault);

/* Creates the folder unless it exists, and locks it. The lock lasts until `*descriptor` is closed. Returns
 * ISO_E_EXISTS if another daemon has the lock. */
int state_folder_lock(const char *folder, int *descriptor, struct fault *fault);

/* Makes the folder's list of files durable. */
int state_folder_sync(const char *folder, struct fault *fault);

/* Sets and returns the error for a system call that has just failed to `verb` the path. */
int state_folder_explain(const char *verb, const char *path, struct fault *fault);
