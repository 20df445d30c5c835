/* Takes the daemon's syncs out, SQLite's included. The power test preloads this in the guest, to show that it
 * then fails. The fuzzers link it, since no input cuts the power and a sync would only cost time. */
#include <unistd.h>

int fsync(int fd) {
    (void)fd;
    return 0;
}

int fdatasync(int fildes) {
    (void)fildes;
    return 0;
}
