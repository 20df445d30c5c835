/* The stored format. Any change to what is stored needs a new FORMAT_VERSION, and a migration. */
#pragma once

#include <stdint.h>

enum {
    FORMAT_VERSION = 2,          /* the database's user_version */
    APPLICATION_ID = 0x69736f70, /* "isop" */
};

/* A job's key in the database has its queue's number above its id. */
enum { JOB_ID_BITS = 49, MOST_QUEUES = (1 << (63 - JOB_ID_BITS)) - 1 };
#define LAST_JOB_ID ((UINT64_C(1) << JOB_ID_BITS) - 1)

/* The table `queues` has this many columns, then its checksum, and then `capture`. */
enum { QUEUE_COLUMNS = 14, QUEUE_CAPTURE_COLUMN = QUEUE_COLUMNS + 1 };

/* Script N takes a database from format N to format N + 1, and format 0 has no tables. All the scripts that a
 * database needs run in one transaction. Never change a script that has been released: add the next one, and
 * record its dump in tests/system/queues/formats. */
extern const char *const schema_migrations[FORMAT_VERSION];
