/* Checks what SQLite reads from a database that has just been opened, before anything is written to it. */
#pragma once

#include "daemon/disk/file_check.h"

/* Records an error in `database` if its format is too new, its log is short or belongs to another database,
 * or a queue's record is damaged. `recorded` is the manifest's position. It sets the database's `position`,
 * and returns its format. */
uint64_t check_contents(struct database *database, struct file_facts facts, struct log_position recorded);
