#include "daemon/disk/schema.h"

/* A job's key is its *slot*: its queue's number times 2^49, plus its id. So each queue's jobs are together
 * and in order, and storing or completing a job changes no index. Times are Unix times in milliseconds.
 * `sender` is a uid, or the name of a node. The message comes last, since SQLite reads a row from the front.
 */
#define JOB_COLUMNS                                                                  \
    "slot INTEGER PRIMARY KEY, created INTEGER NOT NULL, sender NOT NULL, "          \
    "is_kept INTEGER NOT NULL, " /* it came from `enqueue`, so its result is kept */ \
    "attempts INTEGER NOT NULL, error TEXT"

static const char format_1[] =
    /* `head` is the id of the job that holds an ordered queue back, or 0. `last_id` is the highest job id
     * that had been given out when the row was written. `checksum` covers the other columns. */
    "CREATE TABLE queues (number INTEGER PRIMARY KEY, name TEXT NOT NULL, attempts INTEGER NOT NULL, "
    "backoff INTEGER NOT NULL, timeout INTEGER NOT NULL, ordered INTEGER NOT NULL, "
    "max_size INTEGER NOT NULL, keep INTEGER NOT NULL, pending INTEGER NOT NULL, failed INTEGER NOT NULL, "
    "bytes INTEGER NOT NULL, kept_bytes INTEGER NOT NULL, head INTEGER NOT NULL, last_id INTEGER NOT NULL, "
    "checksum INTEGER NOT NULL);"

    /* Its row `last_job_id` keeps that number after a deletion or a restore. manifest.h, content_check.c
     * and purge.h explain the other rows. */
    "CREATE TABLE counters (name TEXT PRIMARY KEY, value INTEGER NOT NULL) WITHOUT ROWID;"

    /* The jobs that may start, and those that are running. */
    "CREATE TABLE ready_jobs (" JOB_COLUMNS ", checksum INTEGER NOT NULL, message BLOB NOT NULL);"

    /* The jobs that wait for their delay or their backoff. */
    "CREATE TABLE delayed_jobs (" JOB_COLUMNS ", due INTEGER NOT NULL, checksum INTEGER NOT NULL, "
    "message BLOB NOT NULL);"
    "CREATE INDEX delayed_jobs_by_due ON delayed_jobs (slot >> 49, due);"

    /* `state` is done, failed or cancelled. `value` is the result of a job that is done, and the message of
     * one that has failed. A failed job never expires. */
    "CREATE TABLE ended_jobs (" JOB_COLUMNS ", state TEXT NOT NULL, expires INTEGER, checksum INTEGER, "
    "value BLOB);"
    "CREATE INDEX ended_jobs_by_expiry ON ended_jobs (slot >> 49, expires);"

    "CREATE TABLE job_keys (slot INTEGER PRIMARY KEY, sender NOT NULL, key TEXT NOT NULL);"
    "CREATE UNIQUE INDEX job_keys_by_key ON job_keys (slot >> 49, sender, key);"

    /* The stores of isolates. `keys` counts a store's values, and `bytes` adds up their keys and values. */
    "CREATE TABLE stores (name TEXT PRIMARY KEY, keys INTEGER NOT NULL, bytes INTEGER NOT NULL) WITHOUT "
    "ROWID;"
    "CREATE TABLE store_values (store TEXT NOT NULL, key BLOB NOT NULL, checksum INTEGER NOT NULL, "
    "value BLOB NOT NULL);"
    "CREATE UNIQUE INDEX store_values_by_key ON store_values (store, key);";

/* Adding a column rewrites no row, so this takes no longer for a large backlog. */
static const char format_2[] =
    /* The patterns that the queue captures, with a space between them, or NULL for none. Unless it is NULL,
     * the row's checksum covers it, after the other columns. */
    "ALTER TABLE queues ADD COLUMN capture TEXT;"

    /* The name that a captured job was published to, or NULL for any other job. The checksum of the job's
     * message covers it. */
    "ALTER TABLE ready_jobs ADD COLUMN name TEXT;"
    "ALTER TABLE delayed_jobs ADD COLUMN name TEXT;"
    "ALTER TABLE ended_jobs ADD COLUMN name TEXT;"

    /* `uid` is the publisher's, and `has_quota` says that the value counts against that user. `checksum`
     * covers the other columns. */
    "CREATE TABLE retained_values (name TEXT NOT NULL, published INTEGER NOT NULL, uid INTEGER NOT NULL, "
    "has_quota INTEGER NOT NULL, checksum INTEGER NOT NULL, value BLOB NOT NULL);"
    "CREATE UNIQUE INDEX retained_values_by_name ON retained_values (name);";

const char *const schema_migrations[FORMAT_VERSION] = {format_1, format_2};
