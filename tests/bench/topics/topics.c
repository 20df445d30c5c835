/* Times a workload of topics, the same way for every broker, and prints the seconds. Each message is
 * numbered, and a subscriber checks its name and every byte.
 * - `fan_out COUNT SUBSCRIBERS` publishes COUNT messages to so many processes, which subscribe by a pattern.
 * - `patterns COUNT PATTERNS` publishes COUNT messages beside so many patterns that do not match.
 * - `retain COUNT` publishes so many retained values, and `snapshot COUNT` then subscribes and gets them. */
#include "tests/bench/topics/topic_client.h"

#include <semaphore.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static const char usage[] = "usage: PROGRAM ADDRESS fan_out|patterns COUNT OTHERS\n"
                            "       PROGRAM ADDRESS retain|snapshot COUNT";

enum {
    PAYLOAD_SIZE = 64,
    NAME_SIZE = 48,
    BURST = 1000,
    BURSTS_IN_FLIGHT = 10,
    FAN_OUT_NAMES = 1000,
    UNMATCHED_NAMES = 100000,
    /* Patterns have the even numbers of this range and names the odd, so they differ in the last digit. */
    LOWEST_NUMBER = 1000,
    NUMBERS = 5000,
};

/* The subscribers pace the publisher through this memory, which puts no traffic through the broker. */
static struct progress {
    sem_t subscribed, burst_ended;
    atomic_long
        arrivals[BURSTS_IN_FLIGHT]; /* for each burst in flight: the subscribers that have all of it */
} * progress;

static const char *address;
static long count, others, warm_up;
static char (*names)[NAME_SIZE];
static long name_count;
static pid_t *subscribers;
static long subscriber_count;

static double now_seconds(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

/* Messages */

/* The names come in a scattered order, such as site.1371.sensor4903. */
static void make_names(long wanted) {
    static const char *const kinds[] = {"sensor", "x", "part"};
    names = calloc(name_count = wanted, sizeof *names);
    REQUIRE(names);
    for (long index = 0; index < wanted; index++) {
        /* The factor is a prime, so no two of the first (NUMBERS / 2)^2 names are the same. */
        int64_t pair = (int64_t)index * 2654435761 % (NUMBERS / 2 * NUMBERS / 2);
        int site = (int)(pair / (NUMBERS / 2)), item = (int)(pair % (NUMBERS / 2));
        snprintf(names[index], NAME_SIZE, "site%c%d%c%s%d", topic_client.separator,
                 LOWEST_NUMBER + 2 * site + 1, topic_client.separator, kinds[index % 3],
                 LOWEST_NUMBER + 2 * item + 1);
    }
}

/* A payload is a msgpack bin: this text, and then the message's number. */
static const char text[PAYLOAD_SIZE - sizeof(long)] =
    "\xc4\x3e"
    "The same bytes go through every broker, with a number.";

/* The result is valid until the next call. */
static struct publication numbered(long number, bool is_retained) {
    static char payload[PAYLOAD_SIZE];
    memcpy(mempcpy(payload, text, sizeof text), &number, sizeof number);
    return (struct publication){names[number % name_count], {payload, PAYLOAD_SIZE}, is_retained};
}

static long number_in(const struct publication *received) {
    long number;
    REQUIRE(received->payload.size == PAYLOAD_SIZE);
    memcpy(&number, (const char *)received->payload.data + sizeof text, sizeof number);
    return number;
}

static void verify(const struct publication *received, long number, bool is_retained) {
    if (number_in(received) != number || memcmp(received->payload.data, text, sizeof text) != 0 ||
        strcmp(received->name, names[number % name_count]) != 0 || received->is_retained != is_retained)
        errx(1, "message %ld is missing, out of order or damaged", number);
}

static bool refuse_any(const struct publication *publication) {
    errx(1, "the publisher got a message to %s", publication->name);
}

/* Subscribing processes */

/* A subscriber ends only if it fails, and has then said why. */
static void on_subscriber_exit(int signal_number) {
    (void)signal_number;
    _exit(1);
}

static void stop_subscribers(void) {
    REQUIRE(signal(SIGCHLD, SIG_DFL) != SIG_ERR);
    for (long index = 0; index < subscriber_count; index++)
        kill(subscribers[index], SIGKILL);
    while (wait(NULL) > 0) {
    }
}

/* Returns when all have subscribed. */
static void start_subscribers(long processes, long subscriptions, void (*subscribe)(void),
                              publication_handler *handler) {
    progress = mmap(NULL, sizeof *progress, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    REQUIRE(progress != MAP_FAILED);
    REQUIRE(sem_init(&progress->subscribed, 1, 0) == 0 && sem_init(&progress->burst_ended, 1, 0) == 0);
    REQUIRE(signal(SIGCHLD, on_subscriber_exit) != SIG_ERR);
    subscribers = calloc(processes, sizeof *subscribers);
    REQUIRE(subscribers);
    for (; subscriber_count < processes; subscriber_count++) {
        pid_t child = subscribers[subscriber_count] = fork();
        REQUIRE(child >= 0);
        if (child == 0) {
            prctl(PR_SET_PDEATHSIG, SIGKILL);
            topic_client.open(address, handler, subscriptions);
            subscribe();
            topic_client.sync();
            sem_post(&progress->subscribed);
            for (;;)
                topic_client.receive();
        }
        REQUIRE(sem_wait(&progress->subscribed) == 0);
    }
}

/* fan_out */

static void subscribe_to_site(void) {
    topic_client.subscribe(topic_client.whole_site);
}

/* The number after the last of the burst that has this number. The warm-up has bursts of its own. */
static long end_of_burst(long number) {
    return MIN(number - number % BURST + BURST, number < warm_up ? warm_up : warm_up + count);
}

static bool on_fan_out_message(const struct publication *publication) {
    static long received, bursts;
    verify(publication, received, false);
    long end = end_of_burst(received);
    if (++received == end &&
        (atomic_fetch_add(&progress->arrivals[bursts++ % BURSTS_IN_FLIGHT], 1) + 1) % others == 0)
        sem_post(&progress->burst_ended);
    return true;
}

/* Returns when every subscriber has every message. */
static void publish_in_bursts(long number, long end) {
    for (int in_flight = 0; number < end || in_flight;) {
        if (number == end || in_flight == BURSTS_IN_FLIGHT) {
            REQUIRE(sem_wait(&progress->burst_ended) == 0);
            in_flight--;
            continue;
        }
        for (long burst_end = end_of_burst(number); number < burst_end; number++)
            topic_client.publish(numbered(number, false), number + 1 < burst_end);
        in_flight++;
    }
}

static double time_fan_out(void) {
    make_names(FAN_OUT_NAMES);
    start_subscribers(others, 1, subscribe_to_site, on_fan_out_message);
    topic_client.open(address, refuse_any, 0);
    publish_in_bursts(0, warm_up);
    double began = now_seconds();
    publish_in_bursts(warm_up, warm_up + count);
    return now_seconds() - began;
}

/* patterns */

static int number_of_pattern(long index) {
    return LOWEST_NUMBER + 2 * (int)(index / PATTERN_SHAPES);
}

static void subscribe_to_patterns(void) {
    for (long index = 0; index < others; index++) {
        const char *const *shape = topic_client.shapes[index % PATTERN_SHAPES];
        char pattern[NAME_SIZE];
        snprintf(pattern, sizeof pattern, "%s%d%s", shape[0], number_of_pattern(index), shape[1]);
        topic_client.subscribe(pattern);
    }
}

/* Replaces the names with one for each pattern, which no other pattern matches. */
static void make_matching_names(void) {
    static const char *const middles[PATTERN_SHAPES] = {NULL, "sensor", "x", "part"};
    char separator = topic_client.separator;
    make_names(others);
    for (long index = 0; index < others; index++) {
        const char *middle = middles[index % PATTERN_SHAPES];
        int number = number_of_pattern(index);
        snprintf(names[index], NAME_SIZE, "site%c%d%c%s%d", separator, middle ? 1 : number, separator,
                 middle ? middle : "y", number);
    }
}

static bool on_matching_message(const struct publication *publication) {
    static long received;
    verify(publication, received, false);
    if (++received == others)
        sem_post(&progress->burst_ended);
    return true;
}

static void publish_all(long total, bool is_retained) {
    for (long number = 0; number < total; number++)
        topic_client.publish(numbered(number, is_retained), (number + 1) % BURST != 0);
    topic_client.sync();
}

/* Afterwards a message to each pattern shows that it was in force, and that it had got nothing before. */
static double time_patterns(void) {
    REQUIRE(others <= (long)NUMBERS / 2 * PATTERN_SHAPES);
    make_matching_names();
    start_subscribers(1, others, subscribe_to_patterns, on_matching_message);
    topic_client.open(address, refuse_any, 0);
    make_names(UNMATCHED_NAMES);
    publish_all(warm_up, false);
    double began = now_seconds();
    publish_all(count, false);
    double seconds = now_seconds() - began;
    make_matching_names();
    publish_all(others, false);
    REQUIRE(sem_wait(&progress->burst_ended) == 0);
    return seconds;
}

/* retain and snapshot */

static double time_retain(void) {
    make_names(count);
    topic_client.open(address, refuse_any, 0);
    double began = now_seconds();
    publish_all(count, true);
    return now_seconds() - began;
}

/* Each broker has its own order for a snapshot, so this checks that every value comes once. */
static bool on_retained_value(const struct publication *publication) {
    static bool *is_seen;
    static long received;
    long number = number_in(publication);
    if (!is_seen)
        is_seen = calloc(count, sizeof *is_seen);
    REQUIRE(is_seen && number >= 0 && number < count && !is_seen[number]);
    verify(publication, number, true);
    is_seen[number] = true;
    return ++received < count;
}

static double time_snapshot(void) {
    make_names(count);
    topic_client.open(address, on_retained_value, 1);
    double began = now_seconds();
    subscribe_to_site();
    topic_client.receive();
    return now_seconds() - began;
}

static long positive(const char *text) {
    char *end;
    long value = strtol(text, &end, 10);
    if (*end || value < 1)
        errx(2, "expected a number from 1 up, not '%s'\n%s", text, usage);
    return value;
}

int main(int argc, char **argv) {
    static const struct {
        const char *name;
        int argc;
        double (*time)(void);
    } modes[] = {{"fan_out", 5, time_fan_out},
                 {"patterns", 5, time_patterns},
                 {"retain", 4, time_retain},
                 {"snapshot", 4, time_snapshot}};
    for (size_t index = 0; index < sizeof modes / sizeof *modes; index++) {
        if (argc != modes[index].argc || strcmp(argv[2], modes[index].name) != 0)
            continue;
        address = argv[1];
        count = positive(argv[3]);
        others = argc > 4 ? positive(argv[4]) : 0;
        warm_up = count / 10 + 1;
        printf("%.9f\n", modes[index].time());
        stop_subscribers();
        /* Exit handlers of some libraries wait for the threads of a connection that is still open. */
        _exit(fflush(stdout) != 0);
    }
    errx(2, "%s", usage);
}
