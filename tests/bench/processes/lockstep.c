/* Sends messages to other processes in batches of a fixed size, for instructions.py. A batch starts only once
 * the one before has been received, so the daemon reads and writes the same bytes at a time on every run.
 * Receivers acknowledge through a pipe, which costs the daemon nothing. */
#include "tests/bench/processes/peer.h"

#include <isoport.h>
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

static const char usage[] = "usage: lockstep post|pool|topic|call RECEIVERS BATCHES BATCH_SIZE BYTES\n"
                            "with 0 receivers, call goes to whatever holds the name bench.server already";
static const char name[] = "bench.server";

enum { MAX_RECEIVERS = 16, MAX_BATCH_SIZE = 1000, MAX_BYTES = 65535 };
enum mode { POST, POOL, TOPIC, CALL };

static enum mode mode;
static long receivers, batches, batch_size, size;
static uint8_t payload[MAX_BYTES];
static int acks[2];
static iso_client *client;

static void check(int status) {
    if (status < 0)
        errx(1, "%s: %s", iso_strerror(status), iso_last_error(client));
}

static void send_ack(void) {
    REQUIRE(write(acks[1], "", 1) == 1);
}

static void await_acks(long count) {
    char bytes[MAX_BATCH_SIZE];
    while (count > 0) {
        ssize_t got = read(acks[0], bytes, sizeof bytes);
        REQUIRE(got > 0);
        count -= got;
    }
}

/* The bytes are not compared, since that would count as the library's work. */
static void check_and_free(iso_message *message) {
    size_t received;
    iso_message_data(message, &received);
    REQUIRE(received == (size_t)size);
    iso_message_free(message);
}

/* instructions.py counts libisoport's work inside the two functions whose names begin with "counted_". */
static __attribute__((noinline)) void counted_receive(void) {
    /* A pool's member cannot know its share of a batch, so it acknowledges every message. */
    long ack_interval = mode == POOL ? 1 : batch_size;
    for (long number = 1;; number++) {
        iso_message *message;
        check(iso_receive(client, ISO_FOREVER, &message));
        if (mode == CALL)
            check(iso_reply(client, message, payload, size));
        check_and_free(message);
        if (mode != CALL && number % ack_interval == 0)
            send_ack();
    }
}

static __attribute__((noinline)) void counted_send(void) {
    iso_address to = iso_named(name);
    for (long batch = 0; batch < batches; batch++) {
        for (long left = batch_size; left > 0; left--) {
            iso_message *reply;
            if (mode == CALL) {
                check(iso_call(client, to, payload, size, ISO_DEFAULT, &reply));
                check_and_free(reply);
            } else {
                check(iso_post(client, to, payload, size, left > 1 ? ISO_MORE : 0));
            }
        }
        if (mode != CALL)
            await_acks(mode == POOL ? batch_size : receivers);
    }
}

/* A receiver ends by itself only if it fails, and has then said why. */
static void on_receiver_exit(int signal_number) {
    (void)signal_number;
    _exit(1);
}

static pid_t start_receiver(void) {
    pid_t pid = fork();
    REQUIRE(pid >= 0);
    if (pid == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        iso_port port;
        check(iso_connect(&client, NULL));
        check(iso_open(client, &port));
        check(mode == POOL    ? iso_join_pool(client, name, port, 0)
              : mode == TOPIC ? iso_subscribe(client, name, port)
                              : iso_register(client, name, port));
        send_ack();
        counted_receive();
    }
    await_acks(1);
    return pid;
}

static enum mode parse_mode(const char *text) {
    static const char *const names[] = {[POST] = "post", [POOL] = "pool", [TOPIC] = "topic", [CALL] = "call"};
    for (enum mode each = POST; each <= CALL; each++)
        if (strcmp(text, names[each]) == 0)
            return each;
    errx(2, "%s", usage);
}

static long parse_number(const char *text, long minimum, long maximum) {
    char *end;
    long value = strtol(text, &end, 10);
    if (end == text || *end || value < minimum || value > maximum)
        errx(2, "expected a number from %ld to %ld, not '%s'\n%s", minimum, maximum, text, usage);
    return value;
}

int main(int argc, char **argv) {
    if (argc != 6)
        errx(2, "%s", usage);
    mode = parse_mode(argv[1]);
    receivers = parse_number(argv[2], mode != CALL, MAX_RECEIVERS);
    batches = parse_number(argv[3], 1, INT32_MAX);
    batch_size = parse_number(argv[4], 1, MAX_BATCH_SIZE);
    size = parse_number(argv[5], 2, MAX_BYTES);
    /* One msgpack bin of zeros. A small one has the short header, as a Lua isolate's echo of it will. */
    if (size - 2 <= UINT8_MAX)
        memcpy(payload, (uint8_t[]){0xc4, size - 2}, 2);
    else
        memcpy(payload, (uint8_t[]){0xc5, (size - 3) >> 8, (size - 3) & 0xff}, 3);

    REQUIRE(pipe(acks) == 0);
    REQUIRE(signal(SIGCHLD, on_receiver_exit) != SIG_ERR);
    pid_t pids[MAX_RECEIVERS] = {0};
    for (long index = 0; index < receivers; index++)
        pids[index] = start_receiver();
    check(iso_connect(&client, NULL));
    counted_send();
    iso_disconnect(client);

    /* Not SIGKILL, after which callgrind would write no counts. */
    REQUIRE(signal(SIGCHLD, SIG_DFL) != SIG_ERR);
    for (long index = 0; index < receivers; index++) {
        kill(pids[index], SIGTERM);
        waitpid(pids[index], NULL, 0);
    }
    return 0;
}
