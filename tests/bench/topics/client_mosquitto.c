/* Mosquitto through libmosquitto, with MQTT 3.1.1 at QoS 0. An address is a Unix socket's path. */
#include "tests/bench/topics/topic_client.h"

#include <errno.h>
#include <mosquitto.h>
#include <poll.h>

static struct mosquitto *client;
static publication_handler *handle;
static bool has_answer, has_last;

static void check(int status) {
    if (status != MOSQ_ERR_SUCCESS)
        errx(1, "Mosquitto: %s", mosquitto_strerror(status));
}

static void wait_for_socket(short events) {
    REQUIRE(poll(&(struct pollfd){.fd = mosquitto_socket(client), .events = events}, 1, -1) == 1);
}

static void flush(void) {
    while (mosquitto_want_write(client)) {
        wait_for_socket(POLLOUT);
        check(mosquitto_loop_write(client, 1));
    }
}

/* This polls only when the socket is empty. mosquitto_loop would poll before every packet. */
static void read_until(const bool *is_done) {
    flush();
    while (!*is_done) {
        errno = 0;
        check(mosquitto_loop_read(client, 1));
        if (errno == EAGAIN && !*is_done)
            wait_for_socket(POLLIN);
    }
}

static void on_message(struct mosquitto *from, void *context, const struct mosquitto_message *message) {
    (void)from, (void)context;
    struct bytes payload = {message->payload, message->payloadlen};
    has_last = !handle(&(struct publication){message->topic, payload, message->retain});
}

static void on_unsubscribe(struct mosquitto *from, void *context, int id) {
    (void)from, (void)context, (void)id;
    has_answer = true;
}

/* The broker answers a connection's requests in order, and this one changes nothing. */
static void sync_client(void) {
    has_answer = false;
    check(mosquitto_unsubscribe(client, NULL, "nothing"));
    read_until(&has_answer);
}

static void open_client(const char *address, publication_handler *handler, long subscription_count) {
    (void)subscription_count;
    check(mosquitto_lib_init());
    client = mosquitto_new(NULL, true, NULL);
    REQUIRE(client);
    mosquitto_message_callback_set(client, on_message);
    mosquitto_unsubscribe_callback_set(client, on_unsubscribe);
    check(mosquitto_connect(client, address, 0, 600));
    handle = handler;
    sync_client();
}

static void subscribe(const char *pattern) {
    check(mosquitto_subscribe(client, NULL, pattern, 0));
}

static void publish(struct publication publication, bool has_more) {
    check(mosquitto_publish(client, NULL, publication.name, (int)publication.payload.size,
                            publication.payload.data, 0, publication.is_retained));
    if (!has_more)
        flush();
}

static void receive(void) {
    read_until(&has_last);
}

const struct topic_client topic_client = {
    .separator = '/',
    .whole_site = "site/#",
    .shapes = {{"site/", "/#"}, {"+/+/sensor", ""}, {"site/+/x", ""}, {"+/+/part", ""}},
    .open = open_client,
    .subscribe = subscribe,
    .publish = publish,
    .sync = sync_client,
    .receive = receive};
