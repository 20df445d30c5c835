#include "daemon/disk/vacuum.h"

#include "daemon/base/clock.h"
#include "daemon/disk/purge.h"
#include "daemon/disk/transaction.h"

#include <sys/param.h>

/* New jobs reuse free pages. So a vacuum begins only when many are free, and waits for a pause in the work,
 * though not for ever. */
enum { LEAST_FREE_BYTES = 4 << 20, LEAST_FREE_FRACTION = 4 };
enum { PAGES_WHEN_FULL = 16 }; /* for one step, since the log cannot grow */
#define PAUSE (100 * MILLISECOND)
#define LONGEST_WAIT (10 * SECOND)
#define STEP_TIME (5 * MILLISECOND)

static bool has_enough_to_free(const struct vacuum *vacuum, const struct database *database) {
    if (!database->free_pages)
        return false;
    return vacuum->has_begun || (database->free_pages * database->page_size >= LEAST_FREE_BYTES &&
                                 database->free_pages >= database->page_count / LEAST_FREE_FRACTION);
}

uint64_t vacuum_next_time(struct vacuum *vacuum, const struct database *database) {
    bool can_step = database->sqlite && !database->is_vacuum_stalled;
    if (can_step && database->has_purges)
        return MAX(clock_now(), database->snapshot.kept_until);
    if (!can_step || !has_enough_to_free(vacuum, database)) {
        *vacuum = (struct vacuum){0};
        return NEVER;
    }
    uint64_t now = clock_now();
    if (!vacuum->due_since)
        vacuum->due_since = now;
    uint64_t time = vacuum->has_begun ? now : MIN(now + PAUSE, vacuum->due_since + LONGEST_WAIT);
    return MAX(time, database->snapshot.kept_until);
}

/* The statement gives a row for each page that it frees, and may move another page for each. */
static void free_some_pages(struct database *database) {
    uint64_t end = clock_now() + STEP_TIME;
    unsigned most = database_is_short_of_space(database) ? PAGES_WHEN_FULL : UINT_MAX;
    scoped_rows pages = database_query(database, "PRAGMA incremental_vacuum", SQL_NULL);
    while (database_next_row(database, pages) && --most && clock_now() < end) {
    }
}

static bool shrink_step(struct vacuum *vacuum, struct database *database) {
    struct fault fault;
    uint64_t free_before = database->free_pages;
    vacuum->has_begun = true;
    database_begin(database);
    free_some_pages(database);
    if (database_commit(database, &fault) || database->free_pages >= free_before)
        return false;
    if (database->free_pages)
        database_checkpoint_if_due(database);
    else
        database_checkpoint(database, SQLITE_CHECKPOINT_TRUNCATE);
    database->error.code = 0;
    return true;
}

/* A step that is the first to find the disk full has emptied the log, so the next one may fit. */
void vacuum_step(struct vacuum *vacuum, struct database *database) {
    bool had_space = !database_is_short_of_space(database);
    bool has_succeeded = database->has_purges ? purge_step(database) : shrink_step(vacuum, database);
    database->is_vacuum_stalled = !has_succeeded && !(had_space && database_is_short_of_space(database));
}
