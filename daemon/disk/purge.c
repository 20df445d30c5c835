#include "daemon/disk/purge.h"

#include "daemon/base/clock.h"
#include "daemon/disk/transaction.h"

#include <sys/param.h>

/* About how many bytes a step adds to the log. A small one fits even if a full disk has kept the log short.
 */
enum { SMALL_STEP = 32 << 10, LARGE_STEP = 512 << 10 };

#define JOB_TABLE(name, cost)                                                           \
    {                                                                                   \
        "SELECT slot, " cost " FROM " name " WHERE slot BETWEEN ? AND ? ORDER BY slot", \
            "DELETE FROM " name " WHERE slot BETWEEN ? AND ?"                           \
    }

static const struct job_table {
    const char *select, *delete;
} job_tables[] = {
    JOB_TABLE("ready_jobs", "64 + length(message)"), JOB_TABLE("delayed_jobs", "256 + length(message)"),
    JOB_TABLE("ended_jobs", "256 + ifnull(length(value), 0)"),
    JOB_TABLE("job_keys", "1024"), /* its index is in another order */
};

/* Returns the last slot that `*budget` pays for, and takes the cost from it. */
static uint64_t find_end(struct database *database, const struct job_table *table, uint64_t first,
                         uint64_t last, uint64_t *budget) {
    scoped_rows rows =
        database_query_with(database, table->select, SQL_ARGUMENTS(sql_integer(first), sql_integer(last)));
    while (database_next_row(database, rows)) {
        uint64_t slot = column_number(rows, 0), cost = column_number(rows, 1);
        *budget -= MIN(*budget, cost);
        if (!*budget)
            return slot >= first && slot < last ? slot : last; /* a damaged page can give any slot */
    }
    return last;
}

/* Returns true if no job is left. */
static bool remove_jobs(struct database *database, uint64_t number, uint64_t budget) {
    uint64_t first = number << JOB_ID_BITS, last = first | LAST_JOB_ID;
    for (size_t index = 0; budget && index < sizeof job_tables / sizeof *job_tables; index++) {
        uint64_t end = find_end(database, &job_tables[index], first, last, &budget);
        database_run_with(database, job_tables[index].delete,
                          SQL_ARGUMENTS(sql_integer(first), sql_integer(end)));
    }
    return budget;
}

static void set_pending(struct database *database, uint64_t number) {
    setbit(database->purged_numbers, number & MOST_QUEUES);
    database->has_purges = true;
}

bool purge_is_pending(const struct database *database, uint64_t number) {
    return number <= MOST_QUEUES && isset(database->purged_numbers, number);
}

/* If the batch fails, the number stays pending without a row. That only keeps it from being used again. */
void purge_queue(struct database *database, uint64_t number) {
    if (remove_jobs(database, number, SMALL_STEP))
        return;
    database_run(database, "INSERT INTO counters VALUES ('deleted/' || ?1, ?1)", sql_integer(number));
    set_pending(database, number);
}

/* The number is there twice, and no queue may have it, so that a damaged row cannot remove a living queue's
 * jobs. */
#define PENDING_NUMBERS                                                                                 \
    "SELECT value FROM counters WHERE name = 'deleted/' || value AND value NOT IN (SELECT number FROM " \
    "queues)"

void purge_load(struct database *database) {
    scoped_rows rows = database_query(database, PENDING_NUMBERS, SQL_NULL);
    while (database_next_row(database, rows))
        set_pending(database, column_number(rows, 0));
}

bool purge_step(struct database *database) {
    struct fault fault;
    uint64_t number = database_number(database, PENDING_NUMBERS) & MOST_QUEUES;
    if (!number) {
        database->has_purges = database_take_error(database, &fault);
        return !database->has_purges;
    }
    database_begin(database);
    bool is_done =
        remove_jobs(database, number, database_is_short_of_space(database) ? SMALL_STEP : LARGE_STEP);
    if (is_done)
        database_run(database, "DELETE FROM counters WHERE name = 'deleted/' || ?", sql_integer(number));
    if (database_commit(database, &fault))
        return false;
    if (is_done)
        clrbit(database->purged_numbers, number);
    database_checkpoint_if_due(database);
    return true;
}
