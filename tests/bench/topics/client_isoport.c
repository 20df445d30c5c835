/* isoport's topics through libisoport. */
#include "tests/bench/topics/topic_client.h"

#include <isoport.h>

static iso_client *client;
static iso_port port;
static publication_handler *handle;

static void check(int status) {
    if (status < 0)
        errx(1, "%s: %s", iso_strerror(status), iso_last_error(client));
}

static void open_client(const char *address, publication_handler *handler, long subscription_count) {
    (void)subscription_count;
    iso_options options = ISO_OPTIONS_INIT;
    options.socket_path = address;
    check(iso_connect(&client, &options));
    check(iso_open(client, &port));
    handle = handler;
}

static void subscribe(const char *pattern) {
    check(iso_subscribe(client, pattern, port));
}

static void publish(struct publication publication, bool has_more) {
    check(iso_post(client, iso_named(publication.name), publication.payload.data, publication.payload.size,
                   (has_more ? ISO_MORE : 0) | (publication.is_retained ? ISO_RETAIN : ISO_PUBLISH)));
}

static void sync_client(void) {
    check(iso_flush(client, ISO_DEFAULT));
}

static void receive(void) {
    for (bool wants_more = true; wants_more;) {
        iso_message *message;
        check(iso_receive(client, ISO_FOREVER, &message));
        REQUIRE(!iso_message_missed(message));
        size_t size;
        const void *data = iso_message_data(message, &size);
        wants_more = handle(
            &(struct publication){iso_message_name(message), {data, size}, iso_message_is_retained(message)});
        iso_message_free(message);
    }
}

const struct topic_client topic_client = {
    .separator = '.',
    .whole_site = "site.*",
    .shapes = {{"site.", ".*"}, {"*.sensor", ""}, {"site.*.x", ""}, {"*part", "*"}},
    .open = open_client,
    .subscribe = subscribe,
    .publish = publish,
    .sync = sync_client,
    .receive = receive};
