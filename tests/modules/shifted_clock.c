/* Preloaded into the daemon, this lets a test set the wall clock. The clock is ahead by the number of seconds
 * in the file $CLOCK_SHIFT. The kernel cannot report such a change, so a timerfd that waits for one becomes
 * readable after 20 ms instead. */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
/* The daemon has 64-bit times on 32-bit machines too, where these functions then have other symbols. */
#ifndef _TIME_BITS
#define _FILE_OFFSET_BITS 64
#define _TIME_BITS 64
#endif
#include <fcntl.h>
#include <stdbool.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <sys/timerfd.h>
#include <time.h>
#include <unistd.h>

#ifdef SYS_clock_gettime64
enum { GET_TIME = SYS_clock_gettime64, SET_TIMER = SYS_timerfd_settime64 };
#else
enum { GET_TIME = SYS_clock_gettime, SET_TIMER = SYS_timerfd_settime };
#endif

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): the C library uses reserved names */

static long read_shift(void) {
    char text[32] = "";
    const char *path = getenv("CLOCK_SHIFT");
    int fd = path ? open(path, O_RDONLY | O_CLOEXEC) : -1;
    if (fd < 0)
        return 0;
    ssize_t size = read(fd, text, sizeof text - 1);
    close(fd);
    return size > 0 ? strtol(text, NULL, 10) : 0;
}

int clock_gettime(clockid_t clock, struct timespec *time) {
    int result = (int)syscall(GET_TIME, clock, time);
    if (clock == CLOCK_REALTIME)
        time->tv_sec += read_shift();
    return result;
}

int timerfd_settime(int fd, int flags, const struct itimerspec *value, struct itimerspec *old) {
    static const struct itimerspec soon = {.it_value.tv_nsec = 20000000};
    bool waits_for_change = flags & TFD_TIMER_CANCEL_ON_SET;
    return (int)syscall(SET_TIMER, fd, waits_for_change ? 0 : flags, waits_for_change ? &soon : value, old);
}

/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
