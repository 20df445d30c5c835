/* Preloaded into the daemon, this makes its disk slow or faulty. Each variable names a file, and acts while
 * that file exists. tests/system/support/faulty_disk.py sets them.
 *
 *   SLOW_DISK     fsync and fdatasync make the file $SLOW_DISK_REACHED, and wait.
 *   SLOW_LOG      So does a write to standard error.
 *   SLOW_WRITE    So does pwrite, before it writes anything.
 *   FAILING_SYNC  fsync and fdatasync fail with EIO. What was written stays in the page cache.
 *   FAILING_ONCE  The next of them does, and deletes the file.
 *   FULL_DISK     pwrite, which is how SQLite writes, fails with ENOSPC.
 *   SYNC_DELAY    Each sync first sleeps for the number of milliseconds that the file holds.
 *   SYNC_LOG      Each sync that succeeds appends the synced path to the file, as a line.
 *
 * If the file of SLOW_DISK, FAILING_SYNC or FULL_DISK is not empty, it holds a pattern for fnmatch, and only
 * the paths that match are affected. */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#undef _FILE_OFFSET_BITS /* it would rename pwrite to pwrite64, and both are defined here */
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): the C library uses reserved names */

static ssize_t (*next_write)(int, const void *, size_t);

/* write runs in signal handlers too, where dlsym is not safe. */
__attribute__((constructor)) static void find_next_write(void) {
    *(void **)&next_write = dlsym(RTLD_NEXT, "write");
}

/* Reads the file that the variable names. Returns false if there is none. */
static bool read_switch(const char *variable, char text[PATH_MAX]) {
    const char *path = getenv(variable);
    int fd = path ? open(path, O_RDONLY | O_CLOEXEC) : -1;
    if (fd < 0)
        return false;
    ssize_t size = read(fd, text, PATH_MAX - 1);
    text[size < 0 ? 0 : size] = '\0';
    close(fd);
    return true;
}

static void path_of(int fd, char path[PATH_MAX]) {
    char link[32];
    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    ssize_t size = readlink(link, path, PATH_MAX - 1);
    path[size < 0 ? 0 : size] = '\0';
}

static bool applies_to(const char *variable, int fd) {
    char pattern[PATH_MAX], path[PATH_MAX];
    if (!read_switch(variable, pattern))
        return false;
    path_of(fd, path);
    return !*pattern || fnmatch(pattern, path, 0) == 0;
}

static void wait_at(const char *gate) {
    const char *reached = getenv("SLOW_DISK_REACHED");
    if (gate && reached && access(gate, F_OK) == 0) {
        close(creat(reached, 0600));
        while (access(gate, F_OK) == 0)
            usleep(2000);
    }
}

static void record_sync(int fd) {
    const char *log = getenv("SYNC_LOG");
    int log_fd = log ? open(log, O_WRONLY | O_APPEND | O_CLOEXEC) : -1;
    if (log_fd < 0)
        return;
    char path[PATH_MAX];
    path_of(fd, path);
    dprintf(log_fd, "%s\n", path);
    close(log_fd);
}

static int faulty_sync(long call, int fd) {
    char delay[PATH_MAX];
    if (applies_to("SLOW_DISK", fd))
        wait_at(getenv("SLOW_DISK"));
    if (read_switch("SYNC_DELAY", delay))
        usleep((useconds_t)strtoul(delay, NULL, 10) * 1000);
    const char *once = getenv("FAILING_ONCE");
    if (applies_to("FAILING_SYNC", fd) || (once && unlink(once) == 0)) {
        errno = EIO;
        return -1;
    }
    if (syscall(call, fd) != 0)
        return -1;
    record_sync(fd);
    return 0;
}

int fsync(int fd) {
    return faulty_sync(SYS_fsync, fd);
}

int fdatasync(int fd) {
    return faulty_sync(SYS_fdatasync, fd);
}

/* Waits while writes are stalled. Returns false if the disk is full. */
static bool admit_write(int fd) {
    wait_at(getenv("SLOW_WRITE"));
    bool is_full = applies_to("FULL_DISK", fd);
    errno = is_full ? ENOSPC : 0;
    return !is_full;
}

ssize_t pwrite(int fd, const void *bytes, size_t size, off_t offset) {
    return admit_write(fd) ? pwritev(fd, &(struct iovec){(void *)bytes, size}, 1, offset) : -1;
}

#ifdef __GLIBC__
ssize_t pwrite64(int fd, const void *bytes, size_t size, off64_t offset) {
    return admit_write(fd) ? pwritev64(fd, &(struct iovec){(void *)bytes, size}, 1, offset) : -1;
}
#endif

ssize_t write(int fd, const void *bytes, size_t size) {
    if (fd == STDERR_FILENO)
        wait_at(getenv("SLOW_LOG"));
    return next_write ? next_write(fd, bytes, size) : syscall(SYS_write, fd, bytes, size);
}

/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
