/* Reads the database file and the log without SQLite, before SQLite opens them. SQLite would take an empty
 * file for a new database and delete its log, would apply an old log to a backup, and does not notice every
 * truncation. https://sqlite.org/fileformat.html describes both files. */
#pragma once

#include "daemon/disk/database_file.h"

enum {
    /* These two bytes of the database's header say whether it has a log. A backup has none. */
    JOURNAL_MODE_OFFSET = 18,
    MODE_WITHOUT_LOG = 1,
    MODE_WITH_LOG = 2,

    LOG_HEADER_SIZE = 32,
    FRAME_HEADER_SIZE = 24,
};

struct file_facts {
    bool is_backup;  /* no daemon has opened it since `isoport backup` wrote it */
    uint64_t frames; /* how many of the log's frames are whole and committed */
};

/* Records an error in `database` unless its files fit together. It also sets `page_size` and `had_log`. */
struct file_facts check_files(struct database *database);
