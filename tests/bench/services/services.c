/* Times one use of a service, the same way for every broker, and prints the result as JSON. */
#include "tests/bench/processes/harness.h"
#include "tests/bench/services/service_client.h"

#include <isoport.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

static const char usage[] =
    "usage: PROGRAM ADDRESS process|running plain|method|frame|posts|parts COUNT BYTES\n"
    "process starts the service, and running uses one that is there already\n"
    "BYTES is the size of a frame";

static int frame;
static uint32_t frame_size;

uint32_t map_frame(int memfd) {
    const void *bytes;
    size_t size;
    if (iso_sealed_map(memfd, &bytes, &size) < 0)
        errx(1, "%s", iso_last_error(NULL));
    iso_sealed_unmap(bytes, size);
    return size;
}

/* Every page is written, so that the frame has all its memory. */
static void fill_frame(void *bytes, size_t size, void *context) {
    (void)context;
    memset(bytes, 1, size);
}

static void pass_frame(uint32_t number) {
    (void)number;
    service.pass_frame(frame, frame_size);
}

static void time_calls(void (*call)(uint32_t number), long warm_up, long count) {
    int64_t *samples = calloc(warm_up + count, sizeof *samples);
    REQUIRE(samples);
    for (long i = 0; i < warm_up + count; i++) {
        int64_t start = now_ns();
        call(i + 1);
        samples[i] = now_ns() - start;
    }
    print_latencies(samples + warm_up, count);
    free(samples);
}

static void time_stream(void (*read_values)(uint32_t count), long warm_up, long count) {
    read_values(warm_up);
    int64_t start = now_ns();
    read_values(count);
    printf("{\"seconds\": %.9f}\n", (double)(now_ns() - start) / BILLION);
}

static void time_mode(const char *mode, long count) {
    long warm_up = count / 10 + 1;
    if (strcmp(mode, "method") == 0) {
        time_calls(service.call_method, warm_up, count);
    } else if (strcmp(mode, "frame") == 0) {
        if (iso_sealed_make_with(frame_size, fill_frame, NULL, &frame) < 0)
            errx(1, "%s", iso_last_error(NULL));
        time_calls(pass_frame, warm_up, count);
    } else if (strcmp(mode, "plain") == 0 && service.call_plain) {
        time_calls(service.call_plain, warm_up, count);
    } else if (strcmp(mode, "posts") == 0 && service.read_posts) {
        time_stream(service.read_posts, warm_up, count);
    } else if (strcmp(mode, "parts") == 0 && service.read_parts) {
        time_stream(service.read_parts, warm_up, count);
    } else {
        errx(2, "this program cannot time '%s'\n%s", mode, usage);
    }
}

int main(int argc, char **argv) {
    if (argc != 6 || (strcmp(argv[2], "process") != 0 && strcmp(argv[2], "running") != 0))
        errx(2, "%s", usage);
    long count = at_least(1, argv[4], usage);
    frame_size = at_least(0, argv[5], usage);

    pid_t server = 0;
    if (strcmp(argv[2], "process") == 0 && (server = fork_server()) == 0) {
        service.open(argv[1], true);
        server_is_ready();
        service.serve();
    }
    service.open(argv[1], false);
    time_mode(argv[3], count);
    if (server)
        stop_server(server);
    return fflush(stdout) != 0;
}
