/* Preloaded in the guest, this takes the daemon's syncs out, to show that the test then fails. */
#include <unistd.h>

int fsync(int fd) {
    (void)fd;
    return 0;
}

int fdatasync(int fildes) {
    (void)fildes;
    return 0;
}
