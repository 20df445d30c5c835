/* Preloaded into the daemon: while the file $SLOW_DISK exists, fsync makes $SLOW_DISK_REACHED and waits. */
#include <fcntl.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

int fsync(int fd) {
    const char *gate = getenv("SLOW_DISK"), *reached = getenv("SLOW_DISK_REACHED");
    if (gate && reached && access(gate, F_OK) == 0) {
        close(creat(reached, 0600));
        while (access(gate, F_OK) == 0)
            usleep(2000);
    }
    return (int)syscall(SYS_fsync, fd);
}
