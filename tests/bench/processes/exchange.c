/* Times round trips or a stream between two processes, the same way for every peer, and prints the result as
 * JSON. Each message is numbered, and whoever receives one checks its number, its size and every byte. */
#include "tests/bench/processes/harness.h"
#include "tests/bench/processes/peer.h"

#include <endian.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

static const char usage[] = "usage: PROGRAM ADDRESS round_trip|stream|call COUNT BYTES INTERVAL_US\n"
                            "call is round_trip against whatever holds the name bench.server already";

enum { SMALLEST = 16 };

struct run {
    bool stream;
    long warm_up, count;
    int64_t interval_ns, due_ns; /* with an interval of 0, messages go back to back */
    uint8_t *payload;
    size_t size;
};

static void await_turn(struct run *run) {
    if (!run->interval_ns)
        return;
    int64_t now = now_ns();
    run->due_ns += run->interval_ns;
    if (run->due_ns < now)
        run->due_ns = now + run->interval_ns; /* catching up would make a burst */
    clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME,
                    &(struct timespec){run->due_ns / BILLION, run->due_ns % BILLION}, NULL);
}

/* The payload is one msgpack bin in its shortest form, so that all peers carry the very same bytes and an
 * isolate echoes them unchanged. */
static uint8_t *payload_new(size_t size) {
    uint8_t *payload = malloc(size);
    REQUIRE(payload);
    for (size_t i = 0; i < size; i++)
        payload[i] = i % 251;
    size_t form = (size - 2 > UINT8_MAX) + (size - 3 > UINT16_MAX), width = (size_t)1 << form;
    uint32_t length = htobe32(size - 1 - width);
    payload[0] = 0xc4 + form;
    memcpy(payload + 1, (uint8_t *)&length + sizeof length - width, width);
    return payload;
}

static struct bytes numbered(struct run *run, long number) {
    memcpy(run->payload + run->size - sizeof number, &number, sizeof number);
    return (struct bytes){run->payload, run->size};
}

static struct bytes verified(struct run *run, long number, struct bytes received) {
    struct bytes expected = numbered(run, number);
    if (received.size != expected.size || memcmp(received.data, expected.data, expected.size) != 0)
        errx(1, "message %ld is missing, out of order or damaged", number);
    return expected;
}

static void flush(void) {
    if (peer.flush)
        peer.flush();
}

static void send_now(struct bytes message) {
    peer.send(message);
    flush();
}

static struct bytes round_trip(struct bytes message) {
    if (peer.call)
        return peer.call(message);
    send_now(message);
    return peer.receive();
}

/* Echoes each round trip; of a stream, only the last message of the warm-up and of the timed part. */
static _Noreturn void serve(struct run *run) {
    for (long number = 1;; number++) {
        struct bytes message = verified(run, number, peer.receive());
        if (!run->stream)
            (peer.reply ? peer.reply : send_now)(message);
        else if (number == run->warm_up || number == run->warm_up + run->count)
            send_now(message);
    }
}

static void stream(struct run *run, long first, long last) {
    for (long number = first; number <= last; number++) {
        await_turn(run);
        peer.send(numbered(run, number));
    }
    flush();
    verified(run, last, peer.receive());
}

static void time_stream(struct run *run) {
    stream(run, 1, run->warm_up);
    int64_t start = now_ns();
    stream(run, run->warm_up + 1, run->warm_up + run->count);
    printf("{\"seconds\": %.9f, \"sent\": %ld}\n", (double)(now_ns() - start) / BILLION,
           run->warm_up + run->count);
}

static void time_round_trips(struct run *run) {
    int64_t *samples = calloc(run->warm_up + run->count, sizeof *samples);
    REQUIRE(samples);
    for (long i = 0; i < run->warm_up + run->count; i++) {
        await_turn(run);
        int64_t start = now_ns();
        struct bytes reply = round_trip(numbered(run, i + 1));
        samples[i] = now_ns() - start;
        verified(run, i + 1, reply);
    }
    print_latencies(samples + run->warm_up, run->count);
    free(samples);
}

static pid_t start_server(struct run *run, const struct link *client) {
    pid_t server = fork_server();
    if (server == 0) {
        struct link link = {client->address, client->theirs, client->mine, true, client->batched};
        peer.open(&link);
        server_is_ready();
        serve(run);
    }
    return server;
}

int main(int argc, char **argv) {
    if (argc != 6)
        errx(2, "%s", usage);
    bool alone = strcmp(argv[2], "call") == 0;
    struct run run = {
        .stream = strcmp(argv[2], "stream") == 0,
        .count = at_least(1, argv[3], usage),
        .size = at_least(SMALLEST, argv[4], usage),
        .interval_ns = at_least(0, argv[5], usage) * 1000,
    };
    if (!alone && !run.stream && strcmp(argv[2], "round_trip") != 0)
        errx(2, "%s", usage);
    run.warm_up = run.count / 10 + 1;
    run.payload = payload_new(run.size);

    struct link link = {argv[1], "bench.client", "bench.server", false, run.stream && !run.interval_ns};
    pid_t server = alone ? 0 : start_server(&run, &link);
    peer.open(&link);
    (run.stream ? time_stream : time_round_trips)(&run);
    if (server)
        stop_server(server);
    free(run.payload);
    /* Exit handlers of some libraries wait for the threads of a connection that is still open. */
    _exit(fflush(stdout) != 0);
}
