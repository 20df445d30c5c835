/* Opens and closes the database, and runs its transactions. This is for the disk thread's own code. */
#pragma once

#include "daemon/base/table.h"
#include "daemon/disk/database.h"

#include <limits.h>

#define DATABASE_FILE "isoport.db"

/* A zeroed struct is a database that is not open. */
struct database {
    sqlite3 *sqlite;
    struct table statements; /* the prepared ones, by the address of their SQL */
    struct fault error;      /* the first error; its code is 0 if there has been none */
    bool is_damaged;         /* or of a newer format, so that the files must be left as they are */
    char path[PATH_MAX];
};

/* Opens the database in `folder`, and creates it if there is none. After an error it is closed. */
int database_open(struct database *database, const char *folder, struct fault *fault);

/* Does nothing if it is not open. */
void database_close(struct database *database);

/* Runs any number of statements that have no parameters. */
void database_run_script(struct database *database, const char *sql);

void database_begin(struct database *database);

/* Commits and syncs. If anything has failed since database_begin, it rolls back and returns that error. */
int database_commit(struct database *database, struct fault *fault);

/* Records SQLite's result code, unless it is a success. Returns false if the database has an error. */
bool database_check(struct database *database, int result);
