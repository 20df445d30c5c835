/* Preloaded into the daemon: while the file $SLOW_DISK exists, fsync makes $SLOW_DISK_REACHED and waits. So
 * does a write to standard error while $SLOW_LOG exists. */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include <dlfcn.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

static ssize_t (*next_write)(int, const void *, size_t);

/* write runs in signal handlers too, where dlsym is not safe. */
__attribute__((constructor)) static void find_next_write(void) {
    *(void **)&next_write = dlsym(RTLD_NEXT, "write");
}

static void wait_at(const char *gate) {
    const char *reached = getenv("SLOW_DISK_REACHED");
    if (gate && reached && access(gate, F_OK) == 0) {
        close(creat(reached, 0600));
        while (access(gate, F_OK) == 0)
            usleep(2000);
    }
}

int fsync(int fd) {
    wait_at(getenv("SLOW_DISK"));
    return (int)syscall(SYS_fsync, fd);
}

/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): the C library uses reserved names */
ssize_t write(int fd, const void *bytes, size_t size) {
    if (fd == STDERR_FILENO)
        wait_at(getenv("SLOW_LOG"));
    return next_write ? next_write(fd, bytes, size) : syscall(SYS_write, fd, bytes, size);
}
