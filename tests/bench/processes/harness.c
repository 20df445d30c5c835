#include "tests/bench/processes/harness.h"

#include "tests/bench/processes/peer.h"

#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static int ready_pipe[2];

int64_t now_ns(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (int64_t)time.tv_sec * BILLION + time.tv_nsec;
}

static int by_value(const void *left, const void *right) {
    int64_t a = *(const int64_t *)left, b = *(const int64_t *)right;
    return (a > b) - (a < b);
}

void print_latencies(int64_t *samples_ns, long count) {
    qsort(samples_ns, count, sizeof *samples_ns, by_value);
    long middle = count / 2, high = count * 99 / 100;
    printf("{\"median_us\": %.3f, \"p99_us\": %.3f}\n", samples_ns[middle] / 1e3, samples_ns[high] / 1e3);
}

/* The server ends only if it fails, and has then said why. */
static void on_server_exit(int signal_number) {
    (void)signal_number;
    _exit(1);
}

pid_t fork_server(void) {
    REQUIRE(pipe(ready_pipe) == 0);
    REQUIRE(signal(SIGCHLD, on_server_exit) != SIG_ERR);
    pid_t server = fork();
    REQUIRE(server >= 0);
    if (server == 0)
        prctl(PR_SET_PDEATHSIG, SIGKILL);
    else
        REQUIRE(read(ready_pipe[0], &(char){0}, 1) == 1);
    return server;
}

void server_is_ready(void) {
    REQUIRE(write(ready_pipe[1], "", 1) == 1);
}

void stop_server(pid_t server) {
    REQUIRE(signal(SIGCHLD, SIG_DFL) != SIG_ERR);
    kill(server, SIGKILL);
    waitpid(server, NULL, 0);
}

long at_least(long minimum, const char *text, const char *usage) {
    char *end;
    long value = strtol(text, &end, 10);
    if (end == text || *end || value < minimum)
        errx(2, "expected a number from %ld up, not '%s'\n%s", minimum, text, usage);
    return value;
}
