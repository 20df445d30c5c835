/* usage: PROGRAM ADDRESS put|work COUNT IN_FLIGHT
 * `put` stores COUNT numbered jobs of 64 bytes, and waits for their confirmations after every IN_FLIGHT.
 * `work` completes that many, and checks each. Both print the seconds that they took. */
#include "tests/bench/jobs/job_queue.h"

#include <stdio.h>
#include <string.h>
#include <time.h>

/* A msgpack bin, so that it is a value for isoport, and just bytes for the others. */
enum { JOB_SIZE = 64, HEADER_SIZE = 2 };

static struct bytes numbered_job(long number) {
    static unsigned char job[JOB_SIZE] = {0xc4, JOB_SIZE - HEADER_SIZE};
    memcpy(job + HEADER_SIZE, &number, sizeof number);
    return (struct bytes){job, sizeof job};
}

static void put_all(long count, int in_flight) {
    for (long number = 1; number <= count; number++) {
        job_queue.put(numbered_job(number));
        if (number % in_flight == 0 || number == count)
            job_queue.confirm();
    }
}

static void check_next(struct bytes job) {
    static long number;
    struct bytes expected = numbered_job(++number);
    REQUIRE(job.size == expected.size && memcmp(job.data, expected.data, job.size) == 0);
}

static double seconds_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

int main(int argc, char **argv) {
    if (argc != 5 || (strcmp(argv[2], "put") != 0 && strcmp(argv[2], "work") != 0))
        errx(2, "usage: %s ADDRESS put|work COUNT IN_FLIGHT", argv[0]);
    long count = strtol(argv[3], NULL, 10);
    int in_flight = (int)strtol(argv[4], NULL, 10);
    REQUIRE(count > 0 && in_flight > 0);
    job_queue.open(argv[1], in_flight);
    double began = seconds_now();
    if (strcmp(argv[2], "put") == 0)
        put_all(count, in_flight);
    else
        job_queue.work(count, check_next);
    printf("%f\n", seconds_now() - began);
    return 0;
}
