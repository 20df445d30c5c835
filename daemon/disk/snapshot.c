#include "daemon/disk/snapshot.h"

#include "daemon/base/clock.h"
#include "daemon/disk/file_check.h"
#include "daemon/disk/transaction.h"

#include <unistd.h>

#define LONGEST_PAUSE (10 * SECOND) /* between two reads */

uint64_t snapshot_reader(const struct database *database) {
    return clock_now() < database->snapshot.kept_until ? database->snapshot.reader : 0;
}

int snapshot_take(struct database *database, uint64_t reader, struct fault *fault) {
    if (database_checkpoint(database, SQLITE_CHECKPOINT_PASSIVE)) {
        database->snapshot.reader = reader;
        database->snapshot.checkpoints = database->checkpoints;
    }
    return database_take_error(database, fault);
}

uint64_t snapshot_size(const struct database *database) {
    return (uint64_t)database->file_status.st_size;
}

int snapshot_read(struct database *database, uint64_t reader, uint64_t offset, uint8_t *bytes, size_t size,
                  struct fault *fault) {
    if (reader != database->snapshot.reader)
        return fault_set(fault, ISO_E_INVALID,
                         "this client has no backup in progress; begin without a cursor");
    if (database->checkpoints != database->snapshot.checkpoints)
        return fault_set(
            fault, ISO_E_FAILED,
            "the state could not be held still until the backup was complete; back up to a faster "
            "disk, or when the queues are less busy");
    ssize_t got = pread(database->file, bytes, size, (off_t)offset);
    if (got < 0)
        database_fail_on(database, "read", database->path);
    else if ((size_t)got < size)
        database_set_damaged(database, "it was truncated while the daemon ran");
    if (offset == 0 && size > JOURNAL_MODE_OFFSET + 1)
        bytes[JOURNAL_MODE_OFFSET] = bytes[JOURNAL_MODE_OFFSET + 1] = MODE_WITHOUT_LOG;
    database->snapshot.kept_until = offset + size < snapshot_size(database) ? clock_now() + LONGEST_PAUSE : 0;
    return database_take_error(database, fault);
}
