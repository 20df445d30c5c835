/* isoport's queue, which must exist. A put is a post, or with $BENCH_ENQUEUE an enqueue, whose result is
 * kept. */
#include "tests/bench/jobs/job_queue.h"

#include <isoport.h>

enum { PATIENCE_MS = 60000 };

static iso_client *client;
static int window;
static bool uses_enqueue;
static long unconfirmed;

static void check(int status) {
    if (status < 0)
        errx(1, "%s: %s", iso_strerror(status), iso_last_error(client));
}

static void open_queue(const char *address, int in_flight) {
    iso_options options = ISO_OPTIONS_INIT;
    options.socket_path = address;
    check(iso_connect(&client, &options));
    window = in_flight;
    uses_enqueue = getenv("BENCH_ENQUEUE");
}

static void put(struct bytes job) {
    iso_enqueue_options options = ISO_ENQUEUE_OPTIONS_INIT;
    options.flags = ISO_MORE;
    unconfirmed += uses_enqueue;
    check(uses_enqueue ? iso_enqueue_start(client, QUEUE_NAME, job.data, job.size, &options, &(iso_ticket){0})
                       : iso_post(client, iso_named(QUEUE_NAME), job.data, job.size, ISO_MORE));
}

static void confirm(void) {
    if (!uses_enqueue)
        check(iso_flush(client, PATIENCE_MS));
    for (iso_message *result; unconfirmed; unconfirmed--) {
        check(iso_receive(client, PATIENCE_MS, &result));
        REQUIRE(iso_message_enqueued(result));
        iso_message_free(result);
    }
}

/* Completions are committed in order. So when the last job is done, or is gone, all are on the disk. */
static void work(long count, void (*handle)(struct bytes job)) {
    iso_port port;
    iso_job last = 0;
    check(iso_open(client, &port));
    check(iso_join_pool(client, QUEUE_NAME, port, (unsigned)window));
    for (iso_message *message; count; count--) {
        struct bytes job;
        check(iso_receive(client, PATIENCE_MS, &message));
        job.data = iso_message_data(message, &job.size);
        handle(job);
        last = iso_message_job(message);
        iso_message_free(message);
    }
    int status = iso_wait_job(client, last, PATIENCE_MS, NULL);
    check(status == ISO_E_NOT_FOUND ? 0 : status);
    iso_disconnect(client);
}

const struct job_queue job_queue = {open_queue, put, confirm, work};
