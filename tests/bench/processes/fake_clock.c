/* A preloaded library that makes a program's work independent of real time, so that instructions.py gets the
 * same count on every run. No timerfd expires, so the daemon's tick never runs and no time slice ends. */
#include <signal.h>
#include <stdatomic.h>
#include <sys/timerfd.h>
#include <time.h>

/* Far ahead of the real monotonic clock, so that a deadline which goes to the kernel is never due. */
enum { START_SECONDS = 1000000000 };

/* Each reading of CLOCK_MONOTONIC is a millisecond after the last, and the other clocks follow it. Traffic
 * then always looks too sparse to be worth polling a ring for. */
int clock_gettime(clockid_t clock_id, struct timespec *tp) {
    static atomic_uint elapsed_ms;
    unsigned now = atomic_fetch_add(&elapsed_ms, clock_id == CLOCK_MONOTONIC);
    *tp = (struct timespec){START_SECONDS + now / 1000, now % 1000 * 1000000L};
    return 0;
}

/* Lua makes its hash seed from this, so every isolate gets another seed, however fast they are spawned. */
time_t time(time_t *timer) {
    static atomic_uint calls;
    time_t now = START_SECONDS + atomic_fetch_add(&calls, 1);
    if (timer)
        *timer = now;
    return now;
}

int timerfd_settime(int ufd, int flags, const struct itimerspec *utmr, struct itimerspec *otmr) {
    (void)ufd, (void)flags, (void)utmr, (void)otmr;
    return 0;
}

/* instructions.py tells callgrind to write out its counts whenever this function is entered. */
static __attribute__((noinline)) void dump_counts(void) {
    __asm__ volatile(""); /* so that the call is not optimised away */
}

/* callgrind's --dump-before does not notice the entry to a signal handler, but only a call from there. */
static void on_dump_signal(int number) {
    (void)number;
    dump_counts();
}

__attribute__((constructor)) static void install_dump_handler(void) {
    sigaction(SIGPROF, &(struct sigaction){.sa_handler = on_dump_signal, .sa_flags = SA_RESTART}, NULL);
}
