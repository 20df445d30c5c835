/* The processes of the overload workloads. Each prints a line when it is set up.
 * - `probe` calls the echo isolate every millisecond. At SIGTERM it prints its longest call, in milliseconds.
 * - `subscribe COUNT POSTS` has COUNT connections, which each receive POSTS posts from the topic. */
#include <err.h>
#include <isoport.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { POSTS_PER_VISIT = 100, PATIENCE_MS = 60000 };

static volatile sig_atomic_t is_stopping;

static void check(const iso_client *client, int status) {
    if (status < 0)
        errx(1, "%s: %s", iso_strerror(status), iso_last_error(client));
}

static iso_client *connect_client(void) {
    iso_client *client = NULL;
    int status = iso_connect(&client, NULL);
    check(client, status);
    return client;
}

static void say_ready(void) {
    puts("ready");
    fflush(stdout);
}

static double now_ms(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec * 1e3 + (double)now.tv_nsec / 1e6;
}

static void on_stop(int number) {
    (void)number;
    is_stopping = 1;
}

static void probe(void) {
    iso_client *client = connect_client();
    sigaction(SIGTERM, &(struct sigaction){.sa_handler = on_stop, .sa_flags = SA_RESTART}, NULL);
    say_ready();
    double longest = 0;
    while (!is_stopping) {
        double began = now_ms();
        check(client, iso_call(client, iso_named("bench.server"), "\x01", 1, PATIENCE_MS, NULL));
        double took = now_ms() - began;
        longest = took > longest ? took : longest;
        nanosleep(&(struct timespec){.tv_nsec = 1000000}, NULL);
    }
    printf("%.3f\n", longest);
    iso_disconnect(client);
}

static void receive_some(iso_client *client, long count) {
    for (; count > 0; count--) {
        iso_message *message;
        check(client, iso_receive(client, PATIENCE_MS, &message));
        if (iso_message_missed(message))
            errx(1, "a subscriber missed posts");
        iso_message_free(message);
    }
}

/* One process visits the connections in turn. A process for each would measure the kernel's scheduler. */
static void subscribe(long count, long posts) {
    iso_client **clients = calloc((size_t)count, sizeof(iso_client *));
    if (!clients)
        err(1, "calloc");
    for (long index = 0; index < count; index++) {
        iso_client *client = clients[index] = connect_client();
        iso_port port;
        check(client, iso_open(client, &port));
        check(client, iso_subscribe(client, "bench.topic", port));
    }
    say_ready();
    for (long left = posts; left > 0; left -= POSTS_PER_VISIT)
        for (long index = 0; index < count; index++) {
            receive_some(clients[index], left < POSTS_PER_VISIT ? left : POSTS_PER_VISIT);
            if (left <= POSTS_PER_VISIT)
                iso_disconnect(clients[index]);
        }
    free(clients);
}

int main(int argc, char **argv) {
    if (argc == 2 && strcmp(argv[1], "probe") == 0)
        probe();
    else if (argc == 4 && strcmp(argv[1], "subscribe") == 0)
        subscribe(strtol(argv[2], NULL, 10), strtol(argv[3], NULL, 10));
    else
        errx(2, "usage: overload probe | overload subscribe COUNT POSTS");
}
